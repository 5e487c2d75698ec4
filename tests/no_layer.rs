//! With no layer in the process, a span allocates, hashes and serialises nothing.
//!
//! This has a binary of its own, because any other test's layer would count.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use turnscope::{Usage, model_call, run, tool, turn};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Untouchable;

impl serde::Serialize for Untouchable {
    fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        panic!("serialised")
    }
}

impl AsRef<[u8]> for Untouchable {
    fn as_ref(&self) -> &[u8] {
        panic!("hashed")
    }
}

#[tokio::test]
async fn spans_cost_nothing() {
    let before = ALLOCATIONS.get();
    let work = async |_| {
        model_call("p", "m")
            .trace(async |call| call.usage(Usage::new(1, 1)))
            .await;
        tool("t")
            .label("l")
            .arguments(&Untouchable)
            .trace_blocking(|_| Ok::<_, &str>(Untouchable))
    };
    let result = run("a")
        .goal("g")
        .attribute("k", "v")
        .prompt(Untouchable)
        .trace(|_| turn().trace(work))
        .await;
    assert!(result.is_ok());
    assert_eq!(ALLOCATIONS.get(), before);
    drop(std::hint::black_box(Box::new(1)));
    assert_eq!(ALLOCATIONS.get(), before + 1, "the counter counts");
}
