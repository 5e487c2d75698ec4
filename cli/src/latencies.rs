//! Exact sums and quantiles of many durations.

/// Most rows give whole microseconds, which take half the memory of a float.
#[derive(Default)]
pub(crate) struct Latencies {
    whole_us: Vec<u32>,
    other_ms: Vec<f64>,
}

impl Latencies {
    pub(crate) fn add(&mut self, ms: f64) {
        let us = (ms * 1e3 + 0.5) as u32;
        if f64::from(us) / 1e3 == ms {
            self.whole_us.push(us);
        } else {
            self.other_ms.push(ms);
        }
    }

    pub(crate) fn append(&mut self, other: Self) {
        self.whole_us.extend(other.whole_us);
        self.other_ms.extend(other.other_ms);
    }

    fn len(&self) -> usize {
        self.whole_us.len() + self.other_ms.len()
    }

    pub(crate) fn total_ms(&self) -> Option<f64> {
        let us: u64 = self.whole_us.iter().map(|&us| u64::from(us)).sum();
        (self.len() > 0).then(|| us as f64 / 1e3 + self.other_ms.iter().sum::<f64>())
    }

    /// Interpolates between the two nearest values, as DuckDB's `quantile_cont` does.
    pub(crate) fn quantile_ms(&mut self, quantile: f64) -> Option<f64> {
        let rank = self.len().checked_sub(1)? as f64 * quantile;
        // Only the values from that rank up matter, so only they are copied.
        let wanted = self.len() - rank as usize;
        let whole = largest(&mut self.whole_us, wanted, u32::cmp).iter();
        let mut top: Vec<f64> = whole.map(|&us| f64::from(us) / 1e3).collect();
        top.extend(largest(&mut self.other_ms, wanted, f64::total_cmp).iter());
        let top = largest(&mut top, wanted, f64::total_cmp);
        let below = top[0];
        let above = top[1..].iter().copied().reduce(f64::min).unwrap_or(below);
        Some(below + (above - below) * rank.fract())
    }
}

/// The largest `count` of `values`, the least of them first.
fn largest<T>(
    values: &mut [T],
    count: usize,
    order: impl Fn(&T, &T) -> std::cmp::Ordering,
) -> &[T] {
    let first = values.len().saturating_sub(count);
    if first < values.len() {
        values.select_nth_unstable_by(first, order);
    }
    &values[first..]
}
