//! What producers and operators ask of transactions, and carrying a decision out.

use std::collections::BTreeSet;
use std::time::Duration;

use pico_engine::{Engine, Error};
use pico_meta::{
    Ending, PartitionId, ProducerEpoch, Stage, Transaction, TransactionRow, TransactionRows,
};
use tokio::time::timeout;

use crate::rules::{self, Addition, Context, Protocol};
use crate::writer::Writer;
use crate::{TransactionError, TransactionalId};

/// A request waits this long for a transaction's markers. After that the coordinator's sweep sees to them.
const MARKER_WAIT: Duration = Duration::from_secs(2);

/// Start from `Options::default()` and set what differs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The longest time-out that a producer may ask for.
    pub timeout_max: Duration,
    /// An id that has had no transaction for this long is forgotten.
    pub id_expiry: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout_max: Duration::from_secs(900),
            id_expiry: Duration::from_secs(7 * 24 * 3600),
        }
    }
}

/// A node's way to the cluster's transactions. Clones share their queue. It outlives the node's epochs, so each call
/// names the engine that it is for.
#[derive(Clone)]
pub struct Transactions {
    pub(crate) options: Options,
    pub(crate) writer: Writer,
}

/// How many ids a listing reads at a time.
const PAGE_IDS: usize = 200;

impl Transactions {
    /// [`sweep`](Self::sweep) must run too.
    pub fn new(options: Options) -> Self {
        Self { options, writer: Writer::start() }
    }

    /// Gives the id to a new producer, which fences the last and aborts what that has open. With `held`, that producer
    /// gets a new epoch instead. Either way, the last transaction is over when this returns.
    pub async fn init(
        &self,
        engine: &Engine,
        id: &TransactionalId,
        timeout: Duration,
        held: Option<ProducerEpoch>,
    ) -> Result<ProducerEpoch, TransactionError> {
        if timeout.is_zero() || timeout > self.options.timeout_max {
            return Err(TransactionError::InvalidTimeout {
                max_ms: self.options.timeout_max.as_millis(),
            });
        }
        engine.coordinator().check_level_2("there can be no transactions").await?;
        let timeout_ms = timeout.as_millis() as u32;
        self.after_last(engine, id, move |slot, context| {
            rules::init(slot, timeout_ms, held, context)
        })
        .await
    }

    /// Adds to the producer's transaction, which this may open, and returns its number.
    pub async fn add(
        &self,
        engine: &Engine,
        id: &TransactionalId,
        producer: ProducerEpoch,
        addition: Addition,
        protocol: Protocol,
    ) -> Result<u64, TransactionError> {
        self.after_last(engine, id, move |slot, context| {
            rules::add(slot, producer, addition, protocol, context)
        })
        .await
    }

    /// The producer's open transaction.
    pub async fn open(
        &self,
        engine: &Engine,
        id: &TransactionalId,
        producer: ProducerEpoch,
    ) -> Result<Transaction, TransactionError> {
        rules::open(self.describe(engine, id).await?.as_ref(), producer, engine.now()).cloned()
    }

    /// Commits or aborts, and returns what the producer is to go on as. Unless an owner is away, readers see the effect
    /// by then.
    pub async fn end(
        &self,
        engine: &Engine,
        id: &TransactionalId,
        producer: ProducerEpoch,
        ending: Ending,
        protocol: Protocol,
    ) -> Result<ProducerEpoch, TransactionError> {
        let _pass = engine.participants().begin_commit().await?;
        let end = move |slot: &mut _, context: &Context<'_>| {
            rules::end(slot, producer, ending, protocol, context)
        };
        let (next, row) = self.writer.queue(engine.coordinator(), id, end)?.written().await?;
        let next = next?;
        self.finish(engine, id, row.as_ref(), MARKER_WAIT).await?;
        Ok(next)
    }

    /// Aborts the id's open transaction, and fences its producer. Returns whether it had one.
    pub async fn abort(
        &self,
        engine: &Engine,
        id: &TransactionalId,
    ) -> Result<bool, TransactionError> {
        let abort = |slot: &mut Option<TransactionRow>, context: &Context<'_>| {
            let row = slot.as_mut().ok_or(TransactionError::NotFound)?;
            rules::abort(row, context);
            Ok::<_, TransactionError>(matches!(row.stage, Stage::Decided(_, Ending::Abort)))
        };
        let (was_open, row) = self.writer.queue(engine.coordinator(), id, abort)?.written().await?;
        self.join_in(engine, id, row.as_ref(), MARKER_WAIT).await?;
        was_open
    }

    pub async fn describe(
        &self,
        engine: &Engine,
        id: &TransactionalId,
    ) -> Result<Option<TransactionRow>, Error> {
        engine.coordinator().query(engine.coordinator().meta().transactions.get(id.as_str())).await
    }

    /// The first `limit` ids that begin with `prefix`, sort after `after`, and are wanted.
    pub async fn list(
        &self,
        engine: &Engine,
        (prefix, after): (&str, &str),
        limit: usize,
        is_wanted: impl Fn(&str, &TransactionRow) -> bool,
    ) -> Result<TransactionRows, Error> {
        let (coordinator, mut found, mut from) =
            (engine.coordinator(), TransactionRows::new(), prefix.max(after).to_owned());
        if from.contains(char::is_control) {
            return Ok(found);
        }
        loop {
            let page =
                coordinator.query(coordinator.meta().transactions.page(&from, PAGE_IDS)).await?;
            let is_full = page.len() == PAGE_IDS;
            for (id, row) in page {
                if !id.starts_with(prefix) || found.len() == limit {
                    return Ok(found);
                }
                from.clone_from(&id);
                found.extend((id != after && is_wanted(&id, &row)).then_some((id, row)));
            }
            if !is_full {
                return Ok(found);
            }
        }
    }

    /// Like [`list`](Self::list), of the ids whose transactions have not ended. It reads none of the others.
    pub async fn list_open(
        &self,
        engine: &Engine,
        (prefix, after): (&str, &str),
        limit: usize,
        is_wanted: impl Fn(&str, &TransactionRow) -> bool,
    ) -> Result<TransactionRows, Error> {
        let (coordinator, mut found, mut last) = (engine.coordinator(), TransactionRows::new(), 0);
        loop {
            let page = coordinator.meta().transactions.page_of_open(last, PAGE_IDS);
            let mut page = coordinator.query(page).await?;
            let numbers = page.values().filter_map(|row| Some(row.transaction()?.number));
            let next = numbers.max().filter(|_| page.len() == PAGE_IDS);
            page.retain(|id, row| {
                id.starts_with(prefix) && id.as_str() > after && is_wanted(id, row)
            });
            found.append(&mut page);
            while found.len() > limit {
                found.pop_last();
            }
            let Some(next) = next else { return Ok(found) };
            last = next;
        }
    }

    /// The partitions whose offsets some transaction may yet change for this group. Ask before reading the offsets.
    pub async fn unstable_offsets(
        &self,
        engine: &Engine,
        group: &str,
    ) -> Result<BTreeSet<PartitionId>, Error> {
        engine
            .coordinator()
            .query(engine.coordinator().meta().transactions.unstable_offsets(group))
            .await
    }

    /// Changes a row. If the last transaction is in the way, this helps to finish it, and tries once more.
    async fn after_last<T: Send + 'static>(
        &self,
        engine: &Engine,
        id: &TransactionalId,
        edit: impl FnOnce(&mut Option<TransactionRow>, &Context<'_>) -> Result<T, TransactionError>
        + Clone
        + Send
        + 'static,
    ) -> Result<T, TransactionError> {
        match self.writer.queue(engine.coordinator(), id, edit.clone())?.written().await? {
            (Err(TransactionError::Ending), row) => {
                self.join_in(engine, id, row.as_ref(), MARKER_WAIT).await?
            }
            (outcome, _) => return outcome,
        }
        self.writer.queue(engine.coordinator(), id, edit)?.written().await?.0
    }

    /// Helps to carry out a decision that another request has made.
    pub(crate) async fn join_in(
        &self,
        engine: &Engine,
        id: &TransactionalId,
        row: Option<&TransactionRow>,
        patience: Duration,
    ) -> Result<(), Error> {
        let _pass = engine.participants().begin_commit().await?;
        self.finish(engine, id, row, patience).await
    }

    /// Carries out the row's decision, if it has one. Any number of nodes may do so at once. If the markers take too long,
    /// this returns as soon as the decision would survive a restore.
    async fn finish(
        &self,
        engine: &Engine,
        id: &TransactionalId,
        row: Option<&TransactionRow>,
        patience: Duration,
    ) -> Result<(), Error> {
        let Some(row @ TransactionRow { stage: Stage::Decided(transaction, _), .. }) = row else {
            return Ok(());
        };
        let (logged, marked) = engine.participants().end_transaction(id.as_str(), row);
        if !matches!(timeout(patience, marked).await, Ok(Ok(()))) {
            return logged.await;
        }
        let number = transaction.number;
        let completed = self.writer.queue(engine.coordinator(), id, move |slot, _| {
            slot.iter_mut().for_each(|row| rules::complete(row, number));
        });
        // Only offsets are worth waiting for: the producer's next request queues behind this, and the sweep repeats it.
        if let Ok(completed) = completed
            && !transaction.offsets.is_empty()
        {
            let _ = timeout(patience, completed.written()).await;
        }
        Ok(())
    }
}
