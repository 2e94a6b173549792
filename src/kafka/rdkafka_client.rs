//! One of rdkafka's clients. They bring their own threads, sockets and clock, so a simulation puts
//! the in-memory Kafka in their place.

use std::ops::{Deref, DerefMut};

#[cfg(test)]
use super::in_memory::Process;

#[derive(Clone)]
pub enum RdkafkaClient<C> {
    Real(C),
    #[cfg(test)]
    InMemory(Process),
}

impl<C> Deref for RdkafkaClient<C> {
    type Target = C;

    fn deref(&self) -> &C {
        match self {
            Self::Real(client) => client,
            #[cfg(test)]
            Self::InMemory(_) => panic!("the in-memory Kafka does not answer this call"),
        }
    }
}

impl<C> DerefMut for RdkafkaClient<C> {
    fn deref_mut(&mut self) -> &mut C {
        match self {
            Self::Real(client) => client,
            #[cfg(test)]
            Self::InMemory(_) => panic!("the in-memory Kafka does not answer this call"),
        }
    }
}
