//! A spool file's name, which says all that is needed to send, keep or evict it unopened.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sha2::{Digest, Sha256};

use crate::setup::settings::Route;

/// What a file takes on disk at least. It also bounds the number of files.
const BLOCK_BYTES: u64 = 4096;

/// Where a batch was meant to go, as digests that hold no credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    /// A digest of the whole URL, the headers and the client certificate.
    account: u64,
    /// A digest of the service's name and the collector's scheme, host and port.
    service_at_host: u64,
}

impl Address {
    pub(super) fn new(route: &Route, service: &str) -> Self {
        let mut headers: Vec<[&[u8]; 2]> = (route.headers.iter())
            .map(|(name, value)| [name.as_ref(), value.as_ref()])
            .collect();
        headers.sort_unstable();
        let url = route.endpoint.uri().to_string();
        let certificate = route.tls.identity.iter().map(|(chain, _)| chain.as_slice());
        Self {
            account: digest(
                [url.as_bytes()]
                    .into_iter()
                    .chain(headers.concat())
                    .chain(certificate),
            ),
            service_at_host: digest([service.as_bytes(), route.endpoint.origin().as_bytes()]),
        }
    }
}

fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> u64 {
    let hasher = (parts.into_iter()).fold(Sha256::new(), |hasher, part| {
        hasher.chain_update(part).chain_update([0])
    });
    hasher.finalize()[..8]
        .iter()
        .fold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileState {
    Waiting,
    /// The collector refused the key or the path.
    Misconfigured,
    /// A process took it over and sent it, but ended before the answer. It has probably arrived.
    Unconfirmed,
    /// The answer allowed no retry, so only `spool send` sends it.
    Held,
    Damaged,
}

impl FileState {
    pub(super) const ALL: [Self; 5] = [
        Self::Waiting,
        Self::Misconfigured,
        Self::Unconfirmed,
        Self::Held,
        Self::Damaged,
    ];

    pub(super) fn extension(self) -> &'static str {
        match self {
            Self::Waiting => "batch",
            Self::Misconfigured => "refused",
            Self::Unconfirmed => "unconfirmed",
            Self::Held => "held",
            Self::Damaged => "damaged",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) created_us: u64,
    /// A random number that keeps names apart when their owner changes.
    pub(super) id: u64,
    pub(crate) spans: u64,
    pub(crate) bytes: u64,
    pub(super) address: Address,
    pub(super) owner: u64,
    pub(crate) state: FileState,
}

impl Entry {
    pub(super) fn file_name(&self) -> String {
        let Self {
            created_us,
            id,
            spans,
            bytes,
            owner,
            ..
        } = self;
        let Address {
            account,
            service_at_host,
        } = self.address;
        let extension = self.state.extension();
        format!(
            "v1-{created_us}-{id:016x}-{spans}-{bytes}-{account:016x}-{service_at_host:016x}-{owner:016x}.{extension}"
        )
    }

    /// `None` for a file that is not a batch of this format.
    pub(super) fn parse(name: &str) -> Option<Self> {
        let (stem, extension) = name.strip_prefix("v1-")?.split_once('.')?;
        let mut fields = stem.split('-');
        let mut field = |radix| u64::from_str_radix(fields.next()?, radix).ok();
        let entry = Self {
            created_us: field(10)?,
            id: field(16)?,
            spans: field(10).filter(|&spans| spans <= u32::MAX.into())?,
            bytes: field(10).filter(|&bytes| bytes <= u32::MAX.into())?,
            address: Address {
                account: field(16)?,
                service_at_host: field(16)?,
            },
            owner: field(16)?,
            state: FileState::ALL
                .into_iter()
                .find(|known| known.extension() == extension)?,
        };
        fields.next().is_none().then_some(entry)
    }

    /// Whether a process that sends to `address` may send this batch without being told to.
    pub(super) fn may_go_to(&self, address: Address) -> bool {
        let same_account = self.address.account == address.account;
        match self.state {
            FileState::Waiting | FileState::Unconfirmed => same_account,
            FileState::Misconfigured => {
                same_account || self.address.service_at_host == address.service_at_host
            }
            FileState::Held | FileState::Damaged => false,
        }
    }

    pub(super) fn size_on_disk(&self) -> u64 {
        self.bytes.next_multiple_of(BLOCK_BYTES)
    }

    pub(crate) fn age(&self) -> Duration {
        Duration::from_micros(now_us().saturating_sub(self.created_us))
    }
}

pub(super) fn now_us() -> u64 {
    let since_epoch = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default();
    since_epoch.as_micros().try_into().unwrap_or(u64::MAX)
}
