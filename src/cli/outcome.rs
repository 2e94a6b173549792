//! Prints what a command has done: lines for people, or with `--json` one object.

use std::io::{self, Write};

use serde::Serialize;

use super::output::stdout;
use crate::text::{json_line, printable};

/// The version of what `--json` prints. Fields are only ever added to it.
const VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct Output {
    /// Print JSON
    #[arg(long, help_heading = None)]
    pub json: bool,
}

impl Output {
    /// Prints a line of JSON, or lines of text with their control characters escaped.
    pub fn print(&self, json: &impl Serialize, lines: Vec<String>) -> io::Result<()> {
        if self.json {
            return print_json(json);
        }
        let out = &mut stdout();
        let mut lines = lines.iter();
        lines.try_for_each(|line| writeln!(out, "{}", printable(line, 4000)))
    }
}

/// Prints an object on one line, with its version.
pub fn print_json(json: &impl Serialize) -> io::Result<()> {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u32,
        #[serde(flatten)]
        json: T,
    }
    let version = VERSION;
    writeln!(stdout(), "{}", json_line(&Versioned { version, json })?)
}
