//! Times as the `ts` key has them: UTC, milliseconds, `Z`.

use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;

pub(crate) fn timestamp(time: SystemTime) -> String {
    const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
    PRINTER.timestamp_to_string(&Timestamp::try_from(time).unwrap_or_default())
}

/// Works out the date and the time of day once for all rows of the same second.
#[derive(Default)]
pub(crate) struct Timestamps {
    second: Option<u64>,
    text: String,
}

impl Timestamps {
    pub(crate) fn format(&mut self, since_1970: Duration) -> &str {
        let second = Some(since_1970.as_secs()).filter(|&second| second <= u32::MAX.into());
        if second.is_some() && second == self.second {
            let millis = since_1970.subsec_millis();
            self.text.truncate(self.text.len() - "000Z".len());
            for unit in [100, 10, 1] {
                self.text
                    .push(char::from(b'0' + (millis / unit % 10) as u8));
            }
            self.text.push('Z');
        } else {
            (self.second, self.text) = (second, timestamp(SystemTime::UNIX_EPOCH + since_1970));
        }
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_reads_the_same_whichever_came_before() {
        let (mut rng, mut timestamps) = (fastrand::Rng::with_seed(8), Timestamps::default());
        for second in [1, 1_798_761_599, u64::from(u32::MAX), 1 << 39] {
            for _ in 0..1000 {
                let since = Duration::from_secs(second - 1)
                    + Duration::from_nanos(rng.u64(..3_000_000_000));
                assert_eq!(
                    timestamps.format(since),
                    timestamp(SystemTime::UNIX_EPOCH + since)
                );
            }
        }
    }
}
