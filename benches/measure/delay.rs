//! Stands for the distance to a broker: it passes every byte on after half of a round trip.
//!
//! It sleeps in threads, since tokio's timers would add up to a millisecond. Unlike a real link it
//! has no window, so any number of bytes can be on their way.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

const BUFFER_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Options {
    listen: SocketAddr,
    broker: SocketAddr,
    round_trip_ms: u64,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let one_way = Duration::from_millis(options.round_trip_ms) / 2;
    for client in TcpListener::bind(options.listen)?.incoming() {
        let (client, broker) = (client?, TcpStream::connect(options.broker)?);
        carry(client.try_clone()?, broker.try_clone()?, one_way)?;
        carry(broker, client, one_way)?;
    }
    Ok(())
}

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> std::io::Result<()> {
    to.set_nodelay(true)?;
    let (on_its_way, arriving) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let Ok(len @ 1..) = from.read(&mut buffer)
            && (on_its_way.send((Instant::now() + delay, buffer[..len].to_vec()))).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, bytes) in arriving {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
