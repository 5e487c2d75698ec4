//! A certificate authority made for one test.

use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

pub(crate) struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub(crate) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Self {
            issuer,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// The authority's own certificate.
    pub(crate) fn root(&self) -> PathBuf {
        self.save("root.pem", &self.issuer.pem())
    }

    /// A certificate for 127.0.0.1, and its key.
    pub(crate) fn issue(&self, name: &str) -> (PathBuf, PathBuf) {
        let (key, params) = (
            KeyPair::generate().unwrap(),
            CertificateParams::new(["127.0.0.1".to_owned()]),
        );
        let certificate = params.unwrap().signed_by(&key, &self.issuer).unwrap();
        (
            self.save(&format!("{name}.pem"), &certificate.pem()),
            self.save(&format!("{name}.key"), &key.serialize_pem()),
        )
    }

    /// Saved as a Windows editor would.
    fn save(&self, name: &str, pem: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
        path
    }
}

/// A saved file's PEM, for a server.
pub(crate) fn pem(path: PathBuf) -> Vec<u8> {
    std::fs::read(path)
        .unwrap()
        .split_off('\u{feff}'.len_utf8())
}
