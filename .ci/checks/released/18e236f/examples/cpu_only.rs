//! The layer with no GPU: spans across threads, typed fields, events and an error.
//!
//! ```sh
//! OTEL_TRACES_EXPORTER=console cargo run --example cpu_only
//! ```

use std::num::ParseIntError;
use std::thread;

use tenzr::TenzrLayer;
use tracing::{Span, field, info, info_span, instrument};
use tracing_subscriber::prelude::*;

fn main() {
    tracing_subscriber::registry().with(TenzrLayer).init();

    for limit in ["200000", "many"] {
        match request(limit) {
            Ok(primes) => println!("there are {primes} primes below {limit}"),
            Err(error) => println!("{limit:?} is refused: {error}"),
        }
    }
    // Whatever has not been sent yet is delivered at exit.
}

/// With `err`, a failure becomes the span's status.
#[instrument(err, fields(primes = field::Empty))]
fn request(limit: &str) -> Result<usize, ParseIntError> {
    let limit: u32 = limit.parse()?;
    info!("parsed");

    // A new thread has no current span, so its parent is named.
    let request = Span::current();
    let count =
        |from, to| info_span!(parent: &request, "count", from, to).in_scope(|| primes(from, to));
    let primes = thread::scope(|scope| {
        let lower = scope.spawn(|| count(0, limit / 2));
        count(limit / 2, limit) + lower.join().expect("counting does not panic")
    });
    request.record("primes", primes);
    Ok(primes)
}

fn primes(from: u32, to: u32) -> usize {
    let is_prime = |n: &u32| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    (from.max(2)..to).filter(is_prime).count()
}
