//! The parts of the benchmark that must themselves be fast. `benches/run` drives them, and
//! docs/performance.md has the method.

mod batches;
mod client;
mod copy;
mod delay;
mod formats;
mod judge;
mod librdkafka;
mod load;
mod relay;
mod shop;

use clap::{Parser, Subcommand};

#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// `cargo bench` passes this.
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Times the gate and the usual libraries on the same events. This is the default
    Judge(judge::Options),
    /// Passes TCP connections on, and reads nothing in them
    Relay(relay::Options),
    /// Passes TCP connections on, late
    Delay(delay::Options),
    /// Produces with librdkafka, for each line of standard input
    Librdkafka,
    /// Prepares batches, then carries out one JSON order for each line of standard input
    Load(load::Options),
    /// Copies records from one topic to another
    Copy(copy::Options),
}

fn main() -> anyhow::Result<()> {
    match Arguments::parse().command {
        None => judge::run(&judge::Options::parse_from(["judge"])),
        Some(Command::Judge(options)) => judge::run(&options),
        Some(Command::Relay(options)) => relay::run(options),
        Some(Command::Delay(options)) => delay::run(&options),
        Some(Command::Librdkafka) => librdkafka::run(),
        Some(Command::Load(options)) => load::run(options),
        Some(Command::Copy(options)) => copy::run(&options),
    }
}
