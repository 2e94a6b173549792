//! The consumer groups of some topics: their members, and the offsets that they have committed.
//!
//! Each broker is asked about the groups that it coordinates. rdkafka would hide which broker did
//! not answer, and that Kafka lists only the groups which headgate may describe.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    ApiKey, ConsumerGroupDescribeRequest, DescribeGroupsRequest, GroupId, ListGroupsRequest,
    OffsetFetchRequest,
};

use super::routes::check;
use super::{Cluster, LinkError, Node, OneBroker};
use crate::text::counted;
use crate::wire::{Reader, WireError};

const GROUPS_AT_ONCE: usize = 100;
/// The first version that asks about several groups (KIP-709).
const BATCHED_OFFSET_FETCH: i16 = 8;
/// Kafka's `AclOperation.DESCRIBE`, among authorized operations.
const MAY_DESCRIBE: i32 = 1 << 8;

#[derive(Default)]
pub struct Group {
    pub id: String,
    /// Kafka's word, such as `Stable` or `Empty`.
    pub state: String,
    pub members: Vec<Member>,
    /// By topic and partition.
    pub committed: BTreeMap<String, BTreeMap<i32, i64>>,
    failure: Option<ResponseError>,
}

pub struct Member {
    pub id: String,
    /// Those of which it has been given partitions.
    pub topics: Vec<String>,
}

impl Group {
    pub fn members_on<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a Member> {
        (self.members.iter()).filter(move |member| member.topics.iter().any(|it| it == topic))
    }

    pub fn reads(&self, topic: &str) -> bool {
        self.committed.contains_key(topic) || self.members_on(topic).next().is_some()
    }

    fn note(&mut self, error_code: i16) {
        // It was deleted after it was listed.
        let failure = check(error_code).err();
        self.failure =
            (self.failure).or(failure.filter(|it| *it != ResponseError::GroupIdNotFound));
    }
}

#[derive(Default)]
pub struct Groups {
    /// In the order of their ids.
    pub found: Vec<Group>,
    /// Each reason why there may be others.
    pub gaps: BTreeSet<String>,
}

#[derive(Debug, thiserror::Error)]
enum AskError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("it answers {0:?}")]
    Refused(#[from] ResponseError),
}

impl Groups {
    pub async fn of(cluster: &Cluster, nodes: &[Node], topics: &BTreeSet<String>) -> Self {
        let mut all = Self::default();
        if !cluster.versions().offers(ApiKey::ListGroups) {
            all.gaps
                .insert("these brokers do not list their groups".into());
            return all;
        }
        let asked = nodes.iter().map(|it| Self::on_broker(cluster, it, topics));
        for (node, answer) in nodes.iter().zip(join_all(asked).await) {
            match answer {
                Ok(some) => {
                    all.found.extend(some.found);
                    all.gaps.extend(some.gaps);
                }
                Err(error) => {
                    let gap = format!("broker {} cannot be asked for its groups: {error}", node.id);
                    all.gaps.insert(gap);
                }
            }
        }
        let (failures, mut denied) = (all.found.iter().filter_map(|it| it.failure), 0_usize);
        for failure in failures {
            match failure {
                ResponseError::GroupAuthorizationFailed => denied += 1,
                _ => drop((all.gaps).insert(format!("Kafka answers {failure:?} about a group"))),
            }
        }
        if denied > 0 {
            let groups = counted(denied, "group");
            let gap =
                format!("headgate's login may not describe {groups}; allow it Describe on groups");
            all.gaps.insert(gap);
        }
        all.found.retain(|it| it.failure.is_none());
        all.found.sort_by(|a, b| a.id.cmp(&b.id));
        all
    }

    /// Keeps the groups that could not be read too.
    async fn on_broker(
        cluster: &Cluster,
        node: &Node,
        topics: &BTreeSet<String>,
    ) -> Result<Self, AskError> {
        let (mut broker, mut some) = (
            OneBroker::at(cluster, &node.address).await?,
            Self::default(),
        );
        let metadata = broker.metadata(Some(topics)).await?;
        let rights = metadata.cluster_authorized_operations;
        if rights != i32::MIN && rights & MAY_DESCRIBE == 0 {
            let gap = "Kafka lists only the groups that headgate's login may describe; to know \
                       that those are all, allow it Describe on the cluster";
            some.gaps.insert(gap.into());
        }
        let denied = ResponseError::TopicAuthorizationFailed.code();
        if metadata.topics.iter().any(|it| it.error_code == denied) {
            let gap = "Kafka hides the offsets of a topic that headgate's login may not describe";
            some.gaps.insert(gap.into());
        }

        let answer = broker.call(5, |_| ListGroupsRequest::default()).await?;
        check(answer.error_code)?;
        let mut listed = answer.groups;
        if listed.iter().any(|it| &*it.protocol_type == "share") {
            (some.gaps).insert("share groups are not listed, and the cluster has some".into());
        }
        // One with no protocol only commits offsets. The rest are of Connect's workers and the like.
        listed.retain(|it| ["consumer", "streams", ""].contains(&&*it.protocol_type));
        let is_batched = (cluster.versions()).reaches(ApiKey::OffsetFetch, BATCHED_OFFSET_FETCH);
        for batch in listed.chunks(if is_batched { GROUPS_AT_ONCE } else { 1 }) {
            let outline = |it: &ListedGroup| Group {
                id: it.group_id.to_string(),
                state: it.group_state.to_string(),
                ..Group::default()
            };
            let mut groups: ById =
                (batch.iter().map(|it| (it.group_id.clone(), outline(it)))).collect();
            describe(&mut broker, batch, &mut groups).await?;
            fetch_offsets(&mut broker, &mut groups).await?;
            let is_wanted =
                |it: &Group| it.failure.is_some() || topics.iter().any(|of| it.reads(of));
            some.found.extend(groups.into_values().filter(is_wanted));
        }
        Ok(some)
    }
}

type ById = BTreeMap<GroupId, Group>;

/// Each of the two protocols for consumers has its own request (KIP-848).
async fn describe(
    broker: &mut OneBroker,
    listed: &[ListedGroup],
    groups: &mut ById,
) -> Result<(), LinkError> {
    let of_type = |types: &[&str]| {
        let found = listed
            .iter()
            .filter(|it| types.contains(&&*it.group_type.to_lowercase()));
        Some(Vec::from_iter(found.map(|it| it.group_id.clone()))).filter(|ids| !ids.is_empty())
    };
    if let Some(ids) = of_type(&["classic", ""]) {
        let request = DescribeGroupsRequest::default().with_groups(ids);
        for described in broker.call(5, |_| request).await?.groups {
            let group = groups.entry(described.group_id).or_default();
            group.note(described.error_code);
            group.state = described.group_state.to_string();
            group
                .members
                .extend(described.members.iter().map(|it| Member {
                    id: it.member_id.to_string(),
                    topics: assigned_topics(&it.member_assignment).unwrap_or_default(),
                }));
        }
    }
    if let Some(ids) = of_type(&["consumer"]) {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(ids);
        for described in broker.call(0, |_| request).await?.groups {
            let group = groups.entry(described.group_id).or_default();
            group.note(described.error_code);
            group.state = described.group_state.to_string();
            group.members.extend(described.members.iter().map(|it| {
                let assigned = it.assignment.topic_partitions.iter();
                Member {
                    id: it.member_id.to_string(),
                    topics: assigned.map(|it| it.topic_name.to_string()).collect(),
                }
            }));
        }
    }
    Ok(())
}

/// The group's leader wrote these bytes, and the broker has not looked at them.
pub fn assigned_topics(assignment: &[u8]) -> Result<Vec<String>, WireError> {
    let (mut reader, mut topics) = (Reader::new(assignment, false), Vec::new());
    let _version = reader.i16()?;
    for _ in 0..reader.len()? {
        let (topic, partitions) = (reader.string()?.unwrap_or_default(), reader.len()?);
        reader.take(partitions.saturating_mul(size_of::<i32>()))?;
        topics.extend((partitions > 0).then(|| String::from_utf8_lossy(topic).into_owned()));
    }
    Ok(topics)
}

/// A broker that cannot be asked about several groups must be given one.
async fn fetch_offsets(broker: &mut OneBroker, groups: &mut ById) -> Result<(), LinkError> {
    let first = groups.keys().next().cloned().unwrap_or_default();
    let request = |version| match version {
        BATCHED_OFFSET_FETCH.. => {
            let of_all_topics = |id: &GroupId| {
                (OffsetFetchRequestGroup::default().with_group_id(id.clone())).with_topics(None)
            };
            OffsetFetchRequest::default().with_groups(groups.keys().map(of_all_topics).collect())
        }
        _ => (OffsetFetchRequest::default().with_group_id(first.clone())).with_topics(None),
    };
    let answer = broker.call(BATCHED_OFFSET_FETCH, request).await?;
    let commit = |group: &mut Group, topic: &str, partition, offset| {
        if offset >= 0 {
            let of_topic = group.committed.entry(topic.to_owned()).or_default();
            of_topic.insert(partition, offset);
        }
    };
    let only = groups.entry(first).or_default();
    only.note(answer.error_code);
    for topic in &answer.topics {
        for it in &topic.partitions {
            commit(only, &topic.name, it.partition_index, it.committed_offset);
        }
    }
    for fetched in answer.groups {
        let group = groups.entry(fetched.group_id).or_default();
        group.note(fetched.error_code);
        for topic in &fetched.topics {
            for it in &topic.partitions {
                commit(group, &topic.name, it.partition_index, it.committed_offset);
            }
        }
    }
    Ok(())
}
