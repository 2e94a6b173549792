//! How fast a connection's broker has lately moved records in one direction. It says how much of a
//! large record may be asked for at once, so that a slow link or a quota never costs a timeout.

use std::time::Duration;

use tokio::time::Instant;

/// A smaller exchange says little about how slow the link is.
const TELLING_BYTES: usize = 4 << 10;
/// How long after a throttle nothing is asked for ahead.
const THROTTLE_MEMORY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Pace {
    /// Until when the broker reads nothing from the connection, for a quota (KIP-219).
    pub throttled_until: Option<Instant>,
    bytes_a_second: f64,
}

impl Pace {
    /// An exchange also waits for its round trip, so a slow one only halves what was measured before.
    pub fn note(&mut self, bytes: usize, took: Duration) {
        if bytes >= TELLING_BYTES {
            self.bytes_a_second /= 2.0;
        }
        let rate = bytes as f64 / took.as_secs_f64().max(1e-6);
        self.bytes_a_second = self.bytes_a_second.max(rate);
    }

    pub fn bytes_within(&self, time: Duration) -> usize {
        match self.throttled_until {
            Some(until) if Instant::now() < until + THROTTLE_MEMORY => 0,
            _ => (self.bytes_a_second * time.as_secs_f64()) as usize,
        }
    }
}
