//! What a node asks of a participant, which may be itself. A request or an answer travels as JSON, with its
//! bytes behind that.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pico_cluster::CallError;
use pico_meta::{Decisions, Ending, PartitionId};
use pico_record::codec::{Reader, put_sized};
use pico_record::{
    Batch, BatchBuilder, ContentType, Expiry, Malformed, NewBatches, NodeEpoch, Offset, Partition,
    Retention, Settings, StreamId, StreamName, Timestamp,
};
use serde::{Deserialize, Serialize};

use super::watch::{Opening, Poll, Report};
use super::{Participants, Peek, Peeked};
use crate::error::Error;
use crate::request::PartAppended;
use crate::stream::{Create, Failure, Share, Unsaved};

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    /// All the parts that there are.
    Append(Vec<Share>),
    Prepare {
        append: u64,
        shares: Vec<Share>,
        waits: bool,
    },
    End {
        append: u64,
        ending: Ending,
        last_epoch: NodeEpoch,
    },
    Create(StreamName, NewSettings),
    Mark(Marking),
    Peek(Vec<Peek>, Duration),
    Spans(Vec<(PartitionId, StreamName)>),
    /// The changed partitions under a prefix.
    Unsaved(String),
    /// Whether the database has all of the node's commits.
    Confirm,
    Delete(Vec<(StreamName, StreamId)>),
    Now,
    /// Another node has made a fork that this one owns.
    Forked(StreamName),
    Follow(Poll, Option<Box<Opening>>),
}

/// A Kafka transaction's markers for some of its partitions.
#[derive(Serialize, Deserialize)]
pub(super) struct Marking {
    pub(super) number: u64,
    pub(super) producer: u64,
    pub(super) ending: Ending,
    pub(super) partitions: BTreeSet<(StreamName, Partition)>,
    /// `None` if this node has logged it already.
    #[serde(skip)]
    pub(super) decision: Option<Decisions>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Answer {
    pub(super) appended: Vec<PartAppended>,
    /// Whether it has prepared anything.
    pub(super) holds: bool,
    pub(super) created: Option<StreamId>,
    pub(super) peeked: Vec<Option<Peeked>>,
    pub(super) spans: Vec<(PartitionId, Range<Offset>)>,
    pub(super) unsaved: Vec<Unsaved>,
    pub(super) deleted: u64,
    pub(super) now: Option<Timestamp>,
    pub(super) report: Report,
}

#[derive(Serialize, Deserialize)]
pub(super) struct NewSettings {
    content_type: String,
    partitions: u32,
    expiry: (Option<u64>, Option<Timestamp>),
    retention: (Option<u64>, Option<u64>),
    configs: BTreeMap<String, String>,
}

impl Participants {
    /// Has a node do something, for as long as a request may take and that node is live.
    pub(super) async fn ask(
        self: &Arc<Self>,
        node: NodeEpoch,
        request: Request,
    ) -> Result<Answer, Failure> {
        let (member, cluster) = (&self.member, self.member.cluster.state());
        if node == member.epoch {
            return self.carry_out(request).await;
        }
        let no_way =
            || Failure::Unavailable("this engine has no way to call the other nodes".to_owned());
        let peers = member.config.peers.as_ref().ok_or_else(no_way)?;
        let info = &cluster
            .nodes
            .get(&node)
            .ok_or_else(|| Failure::Changed("a node has left".to_owned()))?
            .info;
        let called = async {
            tokio::select! {
                biased;
                answer = peers.call(&cluster, info, request.encode(node)) => answer,
                () = member.cluster.wait_for(|state| (!state.is_live(node)).then_some(())) => {
                    Err(CallError::NoAnswer("it has left the cluster".to_owned()))
                }
            }
        };
        let unanswered =
            |cause: String| Failure::Unsettled(format!("node {} gave no answer: {cause}", info.id));
        match member
            .tasks
            .in_time("it", called)
            .await
            .map_err(|error| unanswered(error.to_string()))?
        {
            Ok(answer) => Answer::decode(&answer).map_err(|error| unanswered(error.to_string()))?,
            Err(CallError::NotTaken(cause)) => {
                Err(Failure::Changed(format!("cannot reach node {}: {cause}", info.id)))
            }
            Err(CallError::NoAnswer(cause)) => Err(unanswered(cause)),
        }
    }

    /// Answers another node's call.
    pub async fn answer(self: &Arc<Self>, request: Bytes) -> Bytes {
        let answer = match Request::decode(&request) {
            Ok((epoch, request)) if epoch == self.member.epoch => self.carry_out(request).await,
            Ok(_) => Err(Failure::Changed("a node has started again".to_owned())),
            Err(reason) => Err(Failure::Broken(format!("a node's call is malformed: {reason}"))),
        };
        Answer::encode(&answer)
    }

    async fn carry_out(self: &Arc<Self>, request: Request) -> Result<Answer, Failure> {
        self.member.tasks.check_serving()?;
        let mut answer = Answer::default();
        match request {
            Request::Append(mut shares) => {
                answer.appended = self.streams.append_together(&mut shares).await?
            }
            Request::Prepare { append, shares, waits } => {
                (answer.appended, answer.holds) = self.prepare(append, shares, waits).await?
            }
            Request::End { append, ending, last_epoch } => {
                self.end(append, ending, last_epoch).await?
            }
            Request::Create(name, settings) => {
                let created = self.streams.create(&name, Create::from(settings.parse()?)).await?;
                answer.created = Some(created.stream.id());
            }
            Request::Peek(peeks, patience) => {
                answer.peeked = self.peek_here(&peeks, patience).await
            }
            Request::Spans(partitions) => answer.spans = self.spans_here(partitions),
            Request::Mark(marking) => self.mark(marking).await?,
            Request::Unsaved(prefix) => {
                // Only the node that made a stream can tell that the database has lost it.
                self.member.confirm_reads().await?;
                answer.unsaved = self.streams.unsaved(prefix).await
            }
            Request::Confirm => self.member.confirm_reads().await?,
            Request::Delete(streams) => answer.deleted = self.delete_here(&streams).await?,
            Request::Forked(name) => self.streams.log.watchers.lock().changed(&name, Partition(0)),
            Request::Now => answer.now = Some(self.member.now()),
            Request::Follow(poll, opening) => {
                answer.report = Box::pin(self.follow(poll, opening)).await?
            }
        }
        Ok(answer)
    }
}

impl Request {
    /// It names the epoch that it is for, since a later one at that address knows nothing of what was prepared.
    fn encode(&self, epoch: NodeEpoch) -> Bytes {
        let mut out = Vec::new();
        put_sized(&mut out, &serde_json::to_vec(&(epoch, self)).expect("a request is plain data"));
        match self {
            Self::Append(shares) | Self::Prepare { shares, .. } => {
                shares.iter().for_each(|share| put_sized(&mut out, share.batches.as_bytes()))
            }
            Self::Mark(Marking { decision: Some(decision), .. }) => {
                out.extend_from_slice(&decision.0)
            }
            _ => {}
        }
        out.into()
    }

    fn decode(bytes: &Bytes) -> Result<(NodeEpoch, Self), Malformed> {
        let mut reader = Reader::new(bytes);
        let (epoch, mut request) = serde_json::from_slice(reader.sized()?)
            .map_err(|error| Malformed::new(error.to_string()))?;
        match &mut request {
            Self::Append(shares) | Self::Prepare { shares, .. } => {
                for share in shares {
                    share.batches = rebuilt(bytes.slice_ref(reader.sized()?))?;
                }
            }
            Self::Mark(marking) => {
                marking.decision = Some(Decisions(bytes.slice_ref(reader.rest())))
            }
            _ => {}
        }
        Ok((epoch, request))
    }
}

impl Answer {
    fn encode(answer: &Result<Self, Failure>) -> Bytes {
        let mut out = Vec::new();
        put_sized(&mut out, &serde_json::to_vec(answer).expect("an answer is plain data"));
        answer
            .iter()
            .flat_map(|it| it.peeked.iter().flatten())
            .for_each(|it| put_sized(&mut out, &it.records));
        answer.iter().for_each(|it| it.report.put_batches(&mut out));
        out.into()
    }

    fn decode(bytes: &Bytes) -> Result<Result<Self, Failure>, Malformed> {
        let mut reader = Reader::new(bytes);
        let mut answer: Result<Self, Failure> = serde_json::from_slice(reader.sized()?)
            .map_err(|error| Malformed::new(error.to_string()))?;
        for peeked in answer.iter_mut().flat_map(|it| it.peeked.iter_mut().flatten()) {
            peeked.records = bytes.slice_ref(reader.sized()?);
        }
        if let Ok(answer) = &mut answer {
            answer.report.take_batches(bytes, &mut reader)?;
        }
        Ok(answer)
    }
}

fn rebuilt(mut bytes: Bytes) -> Result<NewBatches, Malformed> {
    let (mut records, mut time) = (BatchBuilder::with_capacity(bytes.len()), Timestamp::default());
    while !bytes.is_empty() {
        let batch = Batch::split_from(&mut bytes)?;
        time = batch.max_timestamp();
        batch
            .records(Offset(0))
            .try_for_each(|stored| stored.map(|stored| records.push(stored.record)))?;
    }
    Ok(records.finish(time))
}

impl From<&Settings> for NewSettings {
    fn from(
        Settings { content_type, partitions, expiry, retention, configs, .. }: &Settings,
    ) -> Self {
        Self {
            content_type: content_type.to_string(),
            partitions: *partitions,
            expiry: (expiry.ttl_sec(), expiry.at()),
            retention: (retention.age_ms, retention.size_bytes),
            configs: configs.clone().into(),
        }
    }
}

impl NewSettings {
    fn parse(self) -> Result<Settings, Error> {
        let mut settings = Settings::of_type(ContentType::new(&self.content_type)?);
        (settings.partitions, settings.configs) = (self.partitions, self.configs.into());
        settings.expiry = Expiry::new(self.expiry.0, self.expiry.1)?;
        settings.retention = Retention { age_ms: self.retention.0, size_bytes: self.retention.1 };
        Ok(settings)
    }
}
