//! Creating a stream: all or nothing, first records included, and harmless to repeat.

use std::sync::Arc;

use pico_meta::{AttributeRow, Head, NewStream, StreamRow};
use pico_object::{Label, inline_extent};
use pico_record::{
    Batch, BatchBuilder, NewBatches, Offset, Partition, Settings, StoredBatch, StreamEpoch,
    StreamId, StreamName, Timestamp,
};

use super::attributes::NEEDS_LEVEL_2;
use super::fork::Cut;
use super::{Description, Fork, Stream, Streams, Tail};
use crate::directory::{Answer, Job};
use crate::error::Error;
use crate::request::Attributes;
use crate::state::{Deadline, Entry};
use crate::upload::{Maker, Run};

/// First records up to this size go into the catalog with the stream, until compaction moves them.
const INLINE_MAX_BYTES: usize = 16 << 10;
/// A create starts over when a delete, a trim or a move gets in its way, but not for ever.
const ATTEMPTS: usize = 8;

/// What to create. Start from `Create::default()` and set what differs.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Create {
    pub settings: Settings,
    pub closed: bool,
    /// Its first records. They are dropped if the stream exists.
    pub records: BatchBuilder,
    pub fork: Option<Fork>,
    /// They too are dropped if the stream exists. A fork does not inherit its source's.
    pub attributes: Attributes,
}

impl From<Settings> for Create {
    fn from(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Created {
    pub stream: Stream,
    /// Of its first partition.
    pub tail: Tail,
    /// `false` if it was there already.
    pub is_new: bool,
}

impl Streams {
    pub(crate) async fn create(
        self: &Arc<Self>,
        name: &StreamName,
        mut request: Create,
    ) -> Result<Created, Error> {
        self.check_settings(&request.settings).await?;
        if !request.attributes.is_empty() {
            self.member.check_level_2(NEEDS_LEVEL_2).await?;
        }
        let body = std::mem::take(&mut request.records).finish(self.member.now());
        self.member.config.limits.check_records(&body, &request.settings)?;
        if request.settings.partitions > 1 && (body.count() > 0 || request.fork.is_some()) {
            return Err(Error::Invalid(
                "a fork, or a stream created with records, has one partition".to_owned(),
            ));
        }
        // These cost an upload or a checkpoint, or would be refused, so it pays to look first.
        let mut look_first = request.fork.is_some()
            || body.memory_bytes() > INLINE_MAX_BYTES
            || self.log.disk.is_full();
        for _ in 0..ATTEMPTS {
            if look_first {
                match self.existing(name, &request).await {
                    Err(Error::NotFound(missing)) if missing == *name => {}
                    Err(Error::NotOwner(_))
                        if request.fork.is_some()
                            && matches!(self.look_up(name).await, Err(Error::NotFound(_))) => {}
                    found => return found,
                }
            }
            let cut = match &request.fork {
                Some(fork) => Some(self.cut(fork, &request.settings).await?),
                None => self.directory.await_ownership(name, Partition(0)).await.map(|()| None)?,
            };
            let (row, head, batches) = self.plan(name, &request, cut.as_ref(), &body);
            let tail = Tail::from(&head);
            let new = NewStream {
                subscriptions: self
                    .member
                    .cluster
                    .state()
                    .subscriptions
                    .covering(name)
                    .filter(|_| head.start < head.next)
                    .collect(),
                attributes: (!request.attributes.is_empty()).then(|| AttributeRow {
                    stream: row.id,
                    revision: 1,
                    body: request.attributes.as_json().to_owned(),
                }),
                inherits_to: cut.map_or(Offset(0), |cut| cut.end),
                row,
                head,
                body: Vec::new(),
            };
            match self.insert(new, batches).await {
                Ok(Answer::Created(loaded)) => {
                    return Ok(Created { stream: self.handle(loaded), tail, is_new: true });
                }
                Ok(_) | Err(Error::Gone(_)) => look_first = true,
                Err(error) => return Err(error),
            }
        }
        Err(Error::Unavailable(format!("{name} is being changed by others")))
    }

    /// Creates an empty stream that is listed first, whichever node is to own it. Returns the stream of that name,
    /// and whether it is new.
    pub(crate) async fn create_anywhere(
        self: &Arc<Self>,
        name: &StreamName,
        settings: Settings,
    ) -> Result<(Description, bool), Error> {
        self.check_settings(&settings).await?;
        let request = Create::from(settings);
        // After a lost reply the next attempt has a new id, since an id must never come back.
        let mut ids = Vec::new();
        for _ in 0..ATTEMPTS {
            let (row, head, _) = self.plan(name, &request, None, &NewBatches::default());
            ids.push(row.id);
            let row = StreamRow { listed_first: true, ..row };
            let new = NewStream {
                row,
                head,
                inherits_to: Offset(0),
                body: Vec::new(),
                subscriptions: Vec::new(),
                attributes: None,
            };
            if let Answer::Created(loaded) | Answer::Found(loaded) =
                self.insert(new, Vec::new()).await?
            {
                return Ok((Description::from(&*loaded), ids.contains(&loaded.id)));
            }
        }
        Err(Error::Unavailable(format!("{name} is being changed by others")))
    }

    pub(crate) async fn check_settings(&self, settings: &Settings) -> Result<(), Error> {
        self.member.config.limits.check_settings(settings)?;
        self.check_configs(settings).await
    }

    /// The rows and the first batches of a new stream.
    fn plan(
        &self,
        name: &StreamName,
        request: &Create,
        cut: Option<&Cut>,
        body: &NewBatches,
    ) -> (StreamRow, Head, Vec<StoredBatch>) {
        let now = self.member.now();
        let mut head = Head {
            closed: Entry::closure(request.closed, false),
            appended: now,
            ..Head::default()
        };
        if let Some(cut) = cut {
            (head.start, head.next, head.appended) = (cut.start, cut.end, now.max(cut.appended));
            head.snapshot = cut.snapshot;
        }
        let mut batches = Vec::new();
        for new in cut.map(|cut| &cut.partial).into_iter().chain([body]) {
            let mut bytes = new.clone().assign(head.next, head.appended, StreamEpoch(0));
            while let Ok(batch) = Batch::split_from(&mut bytes) {
                batches.push(StoredBatch { appended: head.appended, batch });
            }
            head.next = head.next + new.count();
        }
        let row = StreamRow {
            id: StreamId(self.member.mint()),
            name: name.clone(),
            settings: request.settings.clone(),
            // Opaque offsets rely on a fork being younger than its source, whatever the clocks say.
            created: cut.map_or(now, |cut| now.max(Timestamp(cut.created.0 + 1))),
            deadline: Deadline::first(request.settings.expiry, now),
            fork: cut.map(|cut| cut.point),
            listed_first: false,
            deleted: false,
        };
        (row, head, batches)
    }

    async fn insert(
        self: &Arc<Self>,
        mut new: NewStream,
        batches: Vec<StoredBatch>,
    ) -> Result<Answer, Error> {
        let size_bytes: usize = batches.iter().map(|stored| stored.batch.as_bytes().len()).sum();
        self.log.check_writable()?;
        self.log.check_room(size_bytes)?;
        let creating = (!new.is_blank())
            .then(|| self.log.watchers.begin_create(new.row.id, new.row.name.clone()));
        if size_bytes <= INLINE_MAX_BYTES {
            new.body
                .extend((!batches.is_empty()).then(|| inline_extent(new.inherits_to, &batches)));
            return self.directory.ask(Job::Create(Box::new(new), creating)).await;
        }
        let streams = self.clone();
        let upload_first = async move {
            let Self { member, directory, log, uploader, .. } = &*streams;
            let _room = log.memtable.reserve(size_bytes, member.config.request_timeout).await?;
            let label =
                Label { stream: new.row.id, partition: Partition(0), name: new.row.name.clone() };
            let run =
                Run { label, offsets: new.inherits_to..new.head.next, batches, period_ms: None };
            let uploaded = uploader.upload(vec![run], Maker::Checkpoint).await?;
            new.body = uploaded.extents.into_iter().flatten().collect();
            let answer = directory.submit(Job::Create(Box::new(new), creating)).await?;
            uploader.publish(&uploaded.objects, member.now()).await?;
            Ok(answer)
        };
        self.member.tasks.detach(upload_first).await
    }

    /// The stream of this name, if it is what `request` asks for.
    async fn existing(
        self: &Arc<Self>,
        name: &StreamName,
        request: &Create,
    ) -> Result<Created, Error> {
        let found = async {
            let stream = self.open(name, Partition(0)).await?;
            Ok((stream.tail(Partition(0)).await?, stream))
        };
        let (tail, stream) = found.await.map_err(|error| match error {
            Error::Gone(name) => Error::taken_by_deleted(name),
            error => error,
        })?;
        let (has, wants) = (stream.settings(), &request.settings);
        let difference = if has.content_type != wants.content_type {
            format!("its content type is {}", has.content_type)
        } else if has.partitions != wants.partitions {
            format!("its number of partitions is {}", has.partitions)
        } else if has.expiry != wants.expiry {
            "its TTL or expiry time differs".to_owned()
        } else if has.retention != wants.retention {
            "its retention differs".to_owned()
        } else if has.configs.is_compacted() != wants.configs.is_compacted() {
            format!(
                "it is {}",
                if has.configs.is_compacted() { "compacted" } else { "not compacted" }
            )
        } else if tail.closed != request.closed {
            format!("it is {}", if tail.closed { "closed" } else { "open" })
        } else if !self.is_same_fork(stream.loaded.fork, request.fork.as_ref()).await? {
            "it was not forked from there".to_owned()
        } else {
            return Ok(Created { stream, tail, is_new: false });
        };
        Err(Error::Conflict(format!("{name} exists with other settings: {difference}")))
    }
}
