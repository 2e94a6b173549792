//! Standard output and standard error, whose reader may go away, as `head` does.
//!
//! What is printed after that is dropped. So a command is never cut short between two of its steps,
//! and its exit code still tells its result. One that only prints asks [`is_closed`], and stops.

use std::io::{self, ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// In place of the standard macro, which panics at a closed pipe.
macro_rules! println {
    ($($text:tt)*) => {{
        use std::io::Write as _;
        writeln!($crate::cli::output::stdout(), $($text)*).expect("standard output is writable")
    }};
}

/// The same. A failure to write here has nowhere to be told.
macro_rules! eprintln {
    ($($text:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($text)*);
    }};
}

pub struct Stdout(io::Stdout);

pub fn stdout() -> Stdout {
    Stdout(io::stdout())
}

/// Whether a write has found that nobody reads standard output any more.
pub fn is_closed() -> bool {
    IS_CLOSED.load(Ordering::Relaxed)
}

fn unless_closed<T>(outcome: io::Result<T>, dropped: T) -> io::Result<T> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            IS_CLOSED.store(true, Ordering::Relaxed);
            Ok(dropped)
        }
        outcome => outcome,
    }
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(self.0.write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(self.0.flush(), ())
    }
}
