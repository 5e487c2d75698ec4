//! OTLP over HTTPS.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use tempfile::tempdir;
use turnscope::{AlertKind, Export};

use crate::support::authority::{Authority, pem};
use crate::support::collector::Collector;
use crate::support::exporting::{Agent, PATIENCE, builder_in};

/// A collector that demands a client certificate.
fn tls_collector(authority: &Authority) -> Collector {
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let certificate = |path| CertificateDer::from_pem_slice(&pem(path)).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate(authority.root())).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let (chain, key) = authority.issue("server");
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(
            vec![certificate(chain)],
            PrivateKeyDer::from_pem_slice(&pem(key)).unwrap(),
        );
    let (config, collector) = (Arc::new(config.unwrap()), Collector::down());
    collector
        .up_with(move |tcp| StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), tcp));
    collector
}

fn https(collector: &Collector) -> Export {
    Export::new().endpoint(collector.url().replace("http", "https"))
}

#[test]
fn spans_go_over_mutual_tls() {
    let (authority, folder) = (Authority::new(), tempdir().unwrap());
    let (collector, (chain, key)) = (tls_collector(&authority), authority.issue("client"));
    let agent = Agent::start(
        folder.path(),
        https(&collector)
            .certificate(authority.root())
            .client_certificate(chain, key),
    );
    agent.call_tools(3);
    assert_eq!(
        (agent.flush(PATIENCE).delivered, collector.spans().len()),
        (3, 3)
    );
}

#[test]
fn a_failed_handshake_sends_nothing_keeps_the_spans_and_names_the_fix() {
    let authority = Authority::new();
    let (secure, plain) = (tls_collector(&authority), Collector::start());
    for (export, fix) in [
        (https(&secure), "OTEL_EXPORTER_OTLP_CERTIFICATE"),
        (https(&plain), "use http://"),
    ] {
        let folder = tempdir().unwrap();
        let mut agent = Agent::start(folder.path(), export);
        agent.call_tools(3);
        let alert = agent.alert(AlertKind::ExportFailing);
        assert!(
            alert.message.contains("TLS failed") && alert.message.contains(fix),
            "{alert}"
        );
        assert_eq!(agent.shutdown().spooled, 3);
    }
    assert!(secure.requests().is_empty() && plain.requests().is_empty());
}

#[test]
fn a_key_that_does_not_fit_its_certificate_is_a_bad_setting() {
    let (authority, collector, folder) = (Authority::new(), Collector::down(), tempdir().unwrap());
    let export =
        https(&collector).client_certificate(authority.issue("one").0, authority.issue("two").1);
    let built = builder_in(folder.path())
        .export(export)
        .build::<tracing_subscriber::Registry>();
    assert!(
        built
            .map(drop)
            .unwrap_err()
            .to_string()
            .contains("does not fit")
    );
}
