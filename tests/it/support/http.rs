//! HTTP clients for loopback.

/// reqwest is built here without a TLS provider of its own, and panics unless one is installed.
#[allow(deprecated, reason = "`ring` builds without CMake")]
pub(crate) fn choose_tls() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub(crate) fn client() -> reqwest::ClientBuilder {
    choose_tls();
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}
