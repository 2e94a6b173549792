//! The shop's trade while the console is open: busy tables, a migration that holds one of them, and
//! an event that is broken in itself.

use std::time::{Duration, Instant};

use rdkafka::producer::FutureProducer;
use serde_json::{Value, json};

use super::events::{self, INVOICES, ORDERS};
use super::send;
use crate::clock::now_ms;

const CUSTOMERS: &str = "shop.public.customers";
const PAYMENTS: &str = "shop.public.payments";
const SHIPMENTS: &str = "shop.public.shipments";
const STOCK: &str = "shop.public.stock";
pub const TOPICS: [&str; 4] = [CUSTOMERS, PAYMENTS, SHIPMENTS, STOCK];

const TICK: Duration = Duration::from_millis(100);
pub const MIGRATION: &str = "ALTER TABLE customers DROP COLUMN fax, ADD COLUMN locale text";
const MIGRATION_TICK: u64 = 30;
/// Then customers come seldom, since the embedded broker keeps only 5 MB of dead letters.
const RUSH_TICKS: u64 = 4000;

/// Goes on until the producer fails.
pub async fn run(producer: &FutureProducer) -> anyhow::Result<()> {
    let (mut random, began) = (fastrand::Rng::with_seed(2), Instant::now());
    for tick in 0.. {
        let id = 100 + tick;
        let swell = 0.6 + 0.4 * (began.elapsed().as_secs_f64() / 17.0).sin();
        let rush = if tick < RUSH_TICKS { 0.25 } else { 0.005 };
        let chances = [
            (ORDERS, 0.9 * swell),
            (PAYMENTS, 0.6 * swell),
            (STOCK, 0.4),
            (INVOICES, 0.3),
            (SHIPMENTS, 0.15),
            (CUSTOMERS, rush),
        ];
        for (topic, chance) in chances {
            let is_due = [0, MIGRATION_TICK].contains(&tick);
            if !is_due && random.f64() > chance {
                continue;
            }
            let mut event =
                events::envelope(topic, "c", &row(topic, tick, id, &mut random), now_ms());
            if topic == SHIPMENTS && tick == MIGRATION_TICK {
                event["payload"]["after"]["grams"] = json!("heavy");
            }
            send(
                producer,
                topic,
                &events::key(topic, &json!(id)),
                event.to_string().as_bytes(),
            )
            .await?;
        }
        tokio::time::sleep(TICK).await;
    }
    Ok(())
}

fn row(topic: &str, tick: u64, id: u64, random: &mut fastrand::Rng) -> Value {
    let (email, number) = (format!("c-{id}@example.com"), random.u32(100..9000));
    let mut pick = |words: [&'static str; 3]| words[random.usize(..3)];
    match topic {
        ORDERS => {
            json!({"id": id, "customer": format!("c-{}", number % 90), "coupon": pick(["", "SPRING", "WINTER"])})
        }
        PAYMENTS => {
            json!({"id": id, "cents": number, "method": pick(["card", "transfer", "voucher"])})
        }
        SHIPMENTS => {
            json!({"id": id, "grams": number, "service": pick(["standard", "express", "pickup"])})
        }
        INVOICES => json!({"id": id, "payer_email": email}),
        STOCK => json!({"id": id, "on_hand": number}),
        _ if tick < MIGRATION_TICK => {
            json!({"id": id, "email": email, "points": number, "fax": "555 0100"})
        }
        _ => {
            json!({"id": id, "email": email, "points": number, "locale": pick(["en-GB", "de-AT", "pt-BR"])})
        }
    }
}
