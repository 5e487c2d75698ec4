//! Certificates and keys, read and checked at start.

use std::fmt;
use std::path::PathBuf;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::error::ConfigError;

/// A file, and the setting that named it.
pub(super) type NamedFile = (String, PathBuf);

/// The contents of PEM files.
#[derive(Clone, Default)]
pub(crate) struct Tls {
    /// The authorities to trust in place of the system's.
    pub(crate) roots: Option<Vec<u8>>,
    /// The client's certificate chain and key.
    pub(crate) identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Tls {
    pub(super) fn load(
        roots: Option<NamedFile>,
        chain: Option<NamedFile>,
        key: Option<NamedFile>,
    ) -> Result<Self, ConfigError> {
        let roots = roots.as_ref().map(read_certificates).transpose()?;
        let identity = match (chain, key) {
            (Some(chain), Some(key)) => Some(read_identity(&chain, &key)?),
            (Some((setting, _)), None) | (None, Some((setting, _))) => {
                let problem = "mutual TLS needs both a client certificate and a client key";
                return Err(ConfigError::new(setting, problem));
            }
            (None, None) => None,
        };
        Ok(Self {
            roots: roots.map(|(pem, _)| pem),
            identity,
        })
    }
}

/// The `ring` provider. It is deprecated for its lack of post-quantum key exchange, but the other
/// one needs CMake or a long C build in every user's project.
#[allow(deprecated)]
pub(crate) fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Reads a PEM file. The error omits the path,
/// because people put the key itself where its path belongs.
fn read((setting, path): &NamedFile) -> Result<Vec<u8>, ConfigError> {
    let pem = std::fs::read(path).map_err(|error| {
        ConfigError::new(
            setting,
            format_args!("cannot read the PEM file that it names: {error}"),
        )
    })?;
    Ok(pem
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&pem)
        .to_vec())
}

fn read_certificates(
    file: &NamedFile,
) -> Result<(Vec<u8>, Vec<CertificateDer<'static>>), ConfigError> {
    let pem = read(file)?;
    match CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if !certificates.is_empty() => Ok((pem, certificates)),
        _ => Err(ConfigError::new(
            &file.0,
            "the file holds no PEM certificate",
        )),
    }
}

fn read_identity(chain: &NamedFile, key: &NamedFile) -> Result<(Vec<u8>, Vec<u8>), ConfigError> {
    let ((chain_pem, certificates), key_pem) = (read_certificates(chain)?, read(key)?);
    let private_key = PrivateKeyDer::from_pem_slice(&key_pem)
        .map_err(|_| ConfigError::new(&key.0, "the file holds no unencrypted PEM private key"))?;
    // ureq panics on a pair that rustls refuses.
    CertifiedKey::from_der(certificates, private_key, &crypto()).map_err(|error| {
        ConfigError::new(
            &key.0,
            format_args!("the key does not fit the client certificate: {error}"),
        )
    })?;
    Ok((chain_pem, key_pem))
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.roots {
            Some(_) => "the given authorities",
            None => "the system's authorities",
        })?;
        self.identity
            .iter()
            .try_for_each(|_| f.write_str(", with a client certificate"))
    }
}
