//! The order in which brokers got their ports. Node ids can be sparse and brokers come and go, so
//! only a stored order keeps each port leading to the same broker after a restart.

use crate::format::state::{BrokersSeen, Kind, Unreadable};

#[derive(Default)]
pub struct PortOrder(Vec<i32>);

impl PortOrder {
    pub fn apply(&mut self, value: &[u8]) -> Result<(), Unreadable> {
        for node in BrokersSeen::decode(value)?.nodes {
            if !self.0.contains(&node) {
                self.0.push(node);
            }
        }
        Ok(())
    }

    pub fn nodes(&self) -> &[i32] {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_keeps_its_place_when_one_with_a_lower_id_joins() {
        let mut order = PortOrder::default();
        order
            .apply(br#"{"version":1,"nodes":[1001,1003]}"#)
            .unwrap();
        order
            .apply(br#"{"version":1,"nodes":[7,1002,1003]}"#)
            .unwrap();
        assert_eq!(order.nodes(), [1001, 1003, 7, 1002]);
    }
}
