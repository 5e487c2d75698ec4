//! One attempt to deliver a batch, in pieces if it is too large.

use super::batch::Batch;
use super::transport::{FailureKind, SendError, Transport};

/// A server that breaks the connection on a body above this size may have found it too large.
const SUSPECT_BYTES: usize = 512 << 10;

/// What became of a batch's spans.
#[derive(Debug, Default)]
pub(crate) struct Attempt {
    pub(crate) delivered: u64,
    pub(crate) rejected: u64,
    /// Why spans were rejected.
    pub(crate) rejection: Option<SendError>,
    /// What must be tried again, and why.
    pub(crate) unsent: Option<(Batch, SendError)>,
}

pub(crate) fn send(transport: &mut Transport, batch: Batch) -> Attempt {
    let mut attempt = Attempt::default();
    let mut pieces = vec![batch];
    while let Some(piece) = pieces.pop() {
        let Err(failure) = attempt.request(transport, &piece) else {
            continue;
        };
        let may_be_too_large = failure.kind == FailureKind::TooLarge
            || (failure.kind == FailureKind::Broken && piece.body.len() > SUSPECT_BYTES);
        if may_be_too_large && let Some([first, second]) = piece.halves() {
            pieces.extend([second, first]);
        } else if matches!(failure.kind, FailureKind::TooLarge | FailureKind::Rejected) {
            attempt.reject(piece.spans, failure);
        } else {
            pieces.push(piece);
            attempt.unsent = Some((Batch::join(&pieces), failure));
            break;
        }
    }
    attempt
}

/// Sends batches that were joined. After a failure all are unsent, to be tried one by one.
pub(crate) fn send_joined(transport: &mut Transport, batch: Batch) -> Attempt {
    let mut attempt = Attempt::default();
    let failure = attempt.request(transport, &batch).err();
    attempt.unsent = failure.map(|failure| (batch, failure));
    attempt
}

impl Attempt {
    fn request(&mut self, transport: &mut Transport, batch: &Batch) -> Result<(), SendError> {
        let accepted = transport.send(&batch.body)?;
        let rejected = accepted.rejected.min(batch.spans);
        self.delivered += batch.spans - rejected;
        if rejected > 0 {
            let partial = SendError::new(FailureKind::Rejected, "partial success");
            self.reject(rejected, partial.quoting(accepted.reason));
        }
        Ok(())
    }

    fn reject(&mut self, spans: u64, why: SendError) {
        self.rejected += spans;
        self.rejection = Some(why);
    }
}
