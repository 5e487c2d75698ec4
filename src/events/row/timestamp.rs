//! Times as the `ts` key has them: UTC, milliseconds, `Z`.

use std::time::SystemTime;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;

pub(crate) fn timestamp(time: SystemTime) -> String {
    const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
    PRINTER.timestamp_to_string(&Timestamp::try_from(time).unwrap_or_default())
}

/// Works out the date and the time of day once for all rows of the same second.
#[derive(Default)]
pub(crate) struct Timestamps {
    second: Option<u32>,
    text: String,
}

impl Timestamps {
    pub(crate) fn format(&mut self, time: SystemTime) -> &str {
        let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).ok();
        let second = since_1970.and_then(|since| since.as_secs().try_into().ok());
        match since_1970.filter(|_| second.is_some() && second == self.second) {
            Some(since) => {
                let millis = since.subsec_millis();
                let digit = |digit: u32| char::from(b'0' + (digit % 10) as u8);
                self.text.truncate(self.text.len() - "000Z".len());
                self.text
                    .extend([digit(millis / 100), digit(millis / 10), digit(millis), 'Z']);
            }
            None => (self.second, self.text) = (second, timestamp(time)),
        }
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_time_reads_the_same_whichever_came_before() {
        let (mut rng, mut timestamps) = (fastrand::Rng::with_seed(8), Timestamps::default());
        for second in [0, 1_798_761_599, u64::from(u32::MAX), 1 << 39] {
            for _ in 0..1000 {
                let time = SystemTime::UNIX_EPOCH + Duration::from_secs(second)
                    - Duration::from_secs(1)
                    + Duration::from_nanos(rng.u64(..3_000_000_000));
                assert_eq!(timestamps.format(time), timestamp(time));
            }
        }
    }
}
