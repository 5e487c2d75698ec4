//! An amount of money that may be known only in part.

use std::ops::{Add, AddAssign};

use serde::ser::{Serialize, SerializeStruct, Serializer};

use crate::output::round;

/// What model calls cost. [`Prices::show`](super::Prices::show) puts it in words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cost {
    Unknown,
    Exact(f64),
    /// A price or some usage is missing, and this is the sum of the rest.
    AtLeast(f64),
}

/// The start of a sum.
impl Default for Cost {
    fn default() -> Self {
        Self::Exact(0.0)
    }
}

impl Cost {
    /// Drops the error of summing floats, so that a cost equal to its cap passes.
    pub(crate) fn rounded(amount: f64) -> f64 {
        round(amount, 9)
    }

    pub(crate) fn exact(self) -> Option<f64> {
        self.least().filter(|_| matches!(self, Self::Exact(_)))
    }

    /// The amount, whether it is exact or a lower bound.
    pub(crate) fn least(self) -> Option<f64> {
        match self {
            Self::Unknown => None,
            Self::Exact(amount) | Self::AtLeast(amount) => Some(amount),
        }
    }

    /// The same amount as a lower bound. "At least nothing" says nothing, so that is unknown.
    pub(crate) fn or_more(self) -> Self {
        let amount = self.least().filter(|&amount| amount > 0.0);
        amount.map_or(Self::Unknown, Self::AtLeast)
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let sum = Self::Exact(self.least().unwrap_or(0.0) + other.least().unwrap_or(0.0));
        match (self, other) {
            (Self::Exact(_), Self::Exact(_)) => sum,
            _ => sum.or_more(),
        }
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// Two keys, to be flattened: `cost` is null unless exact, and `least_cost` is null if unknown.
impl Serialize for Cost {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut keys = serializer.serialize_struct("Cost", 2)?;
        keys.serialize_field("cost", &self.exact().map(Self::rounded))?;
        keys.serialize_field("least_cost", &self.least().map(Self::rounded))?;
        keys.end()
    }
}
