//! Which broker has which port. Node ids can be sparse and brokers come and go, so only a stored
//! order keeps each port leading to the same broker after a restart, and on every sidecar.

use crate::format::state::{BrokersSeen, Kind, Unreadable};

#[derive(Default)]
pub struct PortOrder(pub(super) Vec<i32>);

impl PortOrder {
    pub fn apply(&mut self, value: &[u8]) -> Result<(), Unreadable> {
        let BrokersSeen { nodes, gone } = BrokersSeen::decode(value)?;
        for node in &nodes {
            if self.0.contains(node) {
                continue;
            }
            let is_free = |held: &i32| gone.contains(held) && !nodes.contains(held);
            match self.0.iter().position(is_free) {
                Some(place) => self.0[place] = *node,
                None => self.0.push(*node),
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

    fn order(records: &[&str]) -> Vec<i32> {
        let mut order = PortOrder::default();
        for fields in records {
            let value = format!(r#"{{"version":1,{fields}}}"#);
            order.apply(value.as_bytes()).unwrap();
        }
        order.0
    }

    #[test]
    fn a_broker_keeps_its_place_when_one_with_a_lower_id_joins() {
        let records = [r#""nodes":[1001,1003]"#, r#""nodes":[7,1002,1003]"#];
        assert_eq!(order(&records), [1001, 1003, 7, 1002]);
    }

    #[test]
    fn a_place_that_two_sidecars_give_away_goes_to_the_first_broker() {
        let records = [
            r#""nodes":[1,2,3]"#,
            r#""nodes":[8],"gone":[2]"#,
            r#""nodes":[9],"gone":[2]"#,
            r#""nodes":[8],"gone":[1]"#,
            r#""nodes":[2],"gone":[3,9]"#,
        ];
        assert_eq!(order(&records[..4]), [1, 8, 3, 9]);
        assert_eq!(order(&records), [1, 8, 2, 9]);
    }
}
