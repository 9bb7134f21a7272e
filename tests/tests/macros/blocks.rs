//! `profile_context!`.

#![deny(warnings, clippy::pedantic)]

use std::num::ParseIntError;
use std::sync::Mutex;

use crate::support::{MB, block_on, buffer, heap, pause, profile_context, scopes_of, summary_of};

#[test]
fn gives_the_value_and_measures_the_block() {
    let summary = summary_of(|| {
        let kept = profile_context!("block", {
            let _scratch = buffer(2 * MB);
            buffer(MB)
        });
        assert_eq!(kept.capacity(), MB);
    });
    let (calls, memory) = heap(&summary, "block");
    assert_eq!(
        (calls, memory.peak_bytes, memory.net_bytes),
        (1, 3 << 20, 1 << 20)
    );
}

#[test]
fn passes_on_the_expected_type() {
    let erased: Box<dyn Fn(&str) -> usize> = profile_context!("block", { Box::new(str::len) });
    assert_eq!(erased("ab"), 2);
}

#[test]
fn control_flow_leaves_the_block_and_closes_the_scope() {
    fn sum(words: &[&str]) -> Result<u8, ParseIntError> {
        let mut sum = 0;
        for word in words {
            sum += profile_context!("word", {
                match *word {
                    "continue" => continue,
                    "break" => break,
                    "return" => return Ok(100),
                    number => number.parse::<u8>()?,
                }
            });
        }
        Ok(sum)
    }

    let summary = summary_of(|| {
        assert_eq!(sum(&["1", "continue", "2", "break", "4"]), Ok(3));
        assert_eq!(sum(&["return", "1"]), Ok(100));
        assert!(sum(&["x", "1"]).is_err());
    });
    assert_eq!(heap(&summary, "word").0, 6);
}

#[test]
fn names() {
    macro_rules! forwarded {
        ($name:expr, $body:block) => {
            profile_context!($name, $body)
        };
    }

    let scopes = scopes_of(|| {
        let (i, owned, borrowed) = (7, String::from("owned"), "borrowed {i}");
        profile_context!("batch_{i:03}", {});
        profile_context!("{{braces}}", {});
        profile_context!(owned, {});
        profile_context!(&owned, {});
        profile_context!(owned.to_uppercase(), {},);
        profile_context!(borrowed, {});
        forwarded!("forwarded_{i}", {});
    });
    assert_eq!(
        scopes,
        [
            "OWNED",
            "batch_007",
            "borrowed {i}",
            "forwarded_7",
            "owned",
            "{braces}"
        ]
    );
}

#[test]
fn the_name_is_not_held_during_the_block() {
    let name = Mutex::new(String::from("name"));
    profile_context!(name.lock().unwrap(), { assert!(name.try_lock().is_ok()) });
}

#[test]
fn formatting_a_name_is_charged_to_no_scope() {
    let long = "x".repeat(100);
    let summary = summary_of(|| profile_context!("outer", { profile_context!("{long}", {}) }));
    assert_eq!(heap(&summary, "outer").1.allocations, Some(0));
}

#[test]
fn awaits_that_belong_to_nested_code_are_accepted() {
    let value = profile_context!("block", {
        async fn nested() {
            pause().await;
        }
        let closure = async |a: u8, b: u8| async move { a + b }.await;
        block_on(async {
            nested().await;
            closure(1, 2).await
        })
    });
    assert_eq!(value, 3);
}
