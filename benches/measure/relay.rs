//! The yardstick: what it costs to stand between a client and a broker at all.

use std::net::SocketAddr;

use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};

const BUFFER_BYTES: usize = 256 << 10;

#[derive(clap::Args)]
pub struct Options {
    listen: SocketAddr,
    broker: SocketAddr,
}

#[tokio::main]
pub async fn run(options: Options) -> anyhow::Result<()> {
    let listener = TcpListener::bind(options.listen).await?;
    loop {
        let (client, _) = listener.accept().await?;
        tokio::spawn(async move {
            match carry(client, options.broker).await {
                Ok(sent_bytes) => println!("carried {sent_bytes}"),
                Err(error) => println!("broken: {error}"),
            }
        });
    }
}

async fn carry(mut client: TcpStream, broker: SocketAddr) -> std::io::Result<u64> {
    let mut broker = TcpStream::connect(broker).await?;
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    let (sent_bytes, _) =
        copy_bidirectional_with_sizes(&mut client, &mut broker, BUFFER_BYTES, BUFFER_BYTES).await?;
    Ok(sent_bytes)
}
