//! The tail's decisions, with no thread and no clock.
