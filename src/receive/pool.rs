//! Boxes to use again. The system's allocator is slow at blocks that are freed long after they
//! were made, as those of waiting spans are.

use std::cell::RefCell;

const MAX_SPARE: usize = 8192;

#[derive(Default)]
pub(super) struct Pool<T>(RefCell<Vec<Box<T>>>);

impl<T> Pool<T> {
    #[inline]
    pub(super) fn boxed(&self, value: T) -> Box<T> {
        let Some(mut spare) = self.0.borrow_mut().pop() else {
            return Box::new(value);
        };
        *spare = value;
        spare
    }

    pub(super) fn give_back(&self, used: Box<T>) {
        let mut spare = self.0.borrow_mut();
        if spare.len() < MAX_SPARE {
            spare.push(used);
        }
    }
}
