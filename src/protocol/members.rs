//! Which members of consumer groups use this sidecar.
//!
//! A broker knows a member only by an address, which a sidecar and its neighbours share. But a member
//! sends its heartbeats the way that it fetches, and they name it.

use std::num::NonZeroUsize;

use kafka_protocol::messages::ApiKey;
use lru::LruCache;

use crate::format::group_members::{GroupMembers, digest};
use crate::wire::Request;

const MAX_MEMBERS: NonZeroUsize = NonZeroUsize::new(2000).unwrap();
const REMEMBER_MS: i64 = 10 * 60_000;
/// Twice the time between a consumer's heartbeats. By then, those that used the sidecar which this
/// one replaced have been heard from.
const HEARD_ALL_AFTER_MS: i64 = 10_000;

pub struct SeenMembers {
    last_seen_ms: LruCache<String, i64>,
    complete_from_ms: i64,
}

impl SeenMembers {
    /// For a sidecar that begins to serve now.
    pub fn new(now_ms: i64) -> Self {
        Self {
            last_seen_ms: LruCache::sparse(MAX_MEMBERS),
            complete_from_ms: now_ms + HEARD_ALL_AFTER_MS,
        }
    }

    /// Takes any request, and notes the member that it names, if any.
    pub fn note(&mut self, request: &Request, now_ms: i64) {
        let Some(member) = member_of(request) else {
            return;
        };
        let pushed_out = self.last_seen_ms.push(member.clone(), now_ms);
        if let Some((_, seen_ms)) = pushed_out.filter(|(other, _)| *other != member) {
            self.complete_from_ms = self.complete_from_ms.max(seen_ms + REMEMBER_MS);
        }
    }

    pub fn list(&self, now_ms: i64) -> GroupMembers {
        let lately = (self.last_seen_ms.iter()).filter(|(_, at)| now_ms - **at < REMEMBER_MS);
        GroupMembers {
            digests: lately.map(|(member, _)| member.clone()).collect(),
            is_complete: now_ms >= self.complete_from_ms,
        }
    }
}

fn member_of(request: &Request) -> Option<String> {
    let has_generation = match request.header.api {
        ApiKey::Heartbeat | ApiKey::SyncGroup => true,
        ApiKey::ConsumerGroupHeartbeat => false,
        _ => return None,
    };
    let mut body = request.body();
    let group_id = body.string().ok()??;
    if has_generation {
        body.i32().ok()?;
    }
    Some(digest(group_id, body.string().ok()??))
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::{GroupId, HeartbeatRequest};

    use super::*;
    use crate::wire::RequestHeader;

    fn heartbeat(member: usize, version: i16) -> Request {
        let header = RequestHeader {
            api: ApiKey::Heartbeat,
            version,
            correlation_id: 1,
            client_id: None,
        };
        let body = HeartbeatRequest::default()
            .with_group_id(GroupId("g".into()))
            .with_member_id(member.to_string().into());
        Request::decode(header.encode_request(&body).unwrap().into()).unwrap()
    }

    #[test]
    fn a_list_is_complete_only_if_no_member_can_have_been_missed() {
        let mut seen = SeenMembers::new(0);
        seen.note(&heartbeat(0, 0), 1);
        seen.note(&heartbeat(1, 4), 1);
        let both = [digest(b"g", b"0"), digest(b"g", b"1")];
        assert_eq!(seen.list(2).digests, both.into());
        assert!(!seen.list(2).is_complete && seen.list(HEARD_ALL_AFTER_MS).is_complete);

        (0..=MAX_MEMBERS.get()).for_each(|it| seen.note(&heartbeat(it, 4), 20_000));
        assert!(!seen.list(30_000).is_complete);
        let later = seen.list(20_000 + REMEMBER_MS);
        assert!(later.is_complete && later.digests.is_empty());
    }
}
