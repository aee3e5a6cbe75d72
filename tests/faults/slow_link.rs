//! A link that cannot carry a full request within the timeout.

use std::time::Duration;

use crate::link::Link;
use crate::support::Collector;
use crate::{PROTOCOL_NAMES, distinct_spans, export};

/// A link of 40 kB/s with the default timeout, run five times as fast. `src/export/delivery` has
/// the sizes of the requests and their repeats, on a paused clock.
#[test]
fn requests_shrink_until_they_cross_and_all_spans_arrive() {
    let run = |protocol: &str| {
        let collector = Collector::start();
        let link = Link::to(&collector);
        link.limit(200_000);
        let builder = collector
            .builder()
            .otlp_endpoint(link.url())
            .otlp_timeout(Duration::from_secs(2))
            .variable("OTEL_BSP_SCHEDULE_DELAY", "3600000")
            .variable("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        let stats = export(builder, 10_000).stats();
        assert_eq!((stats.delivered(), stats.lost()), (10_000, 0), "{protocol}");
        assert_eq!(distinct_spans(&collector), 10_000);
    };
    std::thread::scope(|scope| {
        for protocol in PROTOCOL_NAMES {
            scope.spawn(|| run(protocol));
        }
    });
}
