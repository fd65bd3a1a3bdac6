//! The buffer that an event is read into. Each thread keeps its last large one, because the
//! allocator gives such blocks back to the system, and every page of a new one costs a fault.

use std::{cell::RefCell, ops::RangeInclusive};

const WORTH_KEEPING: RangeInclusive<usize> = 64 << 10..=4 << 20;

thread_local! {
    static SPARE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub(super) struct FrameBuffer(pub(super) Vec<u8>);

impl FrameBuffer {
    pub(super) fn new(size: usize) -> Self {
        // A much larger one would hold memory that the budget was not charged for.
        let fits = SPARE.with_borrow(|spare| (size..size + size / 4).contains(&spare.capacity()));
        Self(if fits { SPARE.take() } else { Vec::with_capacity(size + size / 16) })
    }
}

impl Drop for FrameBuffer {
    fn drop(&mut self) {
        if WORTH_KEEPING.contains(&self.0.capacity()) {
            self.0.clear();
            // This fails only while the thread is exiting.
            let _exiting = SPARE.try_with(|spare| spare.replace(std::mem::take(&mut self.0)));
        }
    }
}
