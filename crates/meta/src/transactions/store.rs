//! Reading and changing transactional ids. Any node may change one, under its row's lock, so none is cached.

use std::collections::{BTreeMap, BTreeSet};

use pico_record::{NodeEpoch, Timestamp};

use super::{TransactionRow, offsets};
use crate::db::store;
use crate::sql::{AnySession, decode, row};
use crate::{MetaError, PartitionId};

/// Rows by their transactional id.
pub type TransactionRows = BTreeMap<String, TransactionRow>;

const PAGE_IDS: usize = 200;

store! {
    /// Transactional ids, each with its producer and its latest transaction.
    TransactionStore
}

impl TransactionStore {
    pub async fn get(&self, id: &str) -> Result<Option<TransactionRow>, MetaError> {
        let sql = "SELECT id, revision, state FROM pico.transactional_id WHERE id = $1";
        let found = self.db.read(sql, row![id]).await?.first_mut().map(TransactionRow::read);
        Ok(found.transpose()?.map(|(_, row)| row))
    }

    /// Up to `limit` rows in order of id, from `from` on.
    pub async fn page(&self, from: &str, limit: usize) -> Result<TransactionRows, MetaError> {
        let sql = "SELECT id, revision, state FROM pico.transactional_id WHERE id >= $1 ORDER BY id LIMIT $2";
        decode(self.db.read(sql, row![from, limit]).await?, TransactionRow::read)
    }

    /// Up to `limit` of the rows that have a transaction, with its number above `after`, the lowest first.
    pub async fn page_of_open(
        &self,
        after: u64,
        limit: usize,
    ) -> Result<TransactionRows, MetaError> {
        let sql = "SELECT id, revision, state FROM pico.transactional_id
                   WHERE number IS NOT NULL AND number > $1 ORDER BY number LIMIT $2";
        decode(self.db.read(sql, row![after, limit]).await?, TransactionRow::read)
    }

    /// A page of the transactions that are due by `time`, in order of number: each one's number, id and due time.
    pub async fn due(
        &self,
        time: Timestamp,
        after: u64,
        limit: usize,
    ) -> Result<Vec<(u64, String, Timestamp)>, MetaError> {
        let sql = "SELECT number, id, due_ms FROM pico.transactional_id
                   WHERE number IS NOT NULL AND number > $2 AND due_ms <= $1 ORDER BY number LIMIT $3";
        decode(self.db.read(sql, row![time, after, limit]).await?, |row| {
            Ok((row.get("number")?, row.get("id")?, row.get("due_ms")?))
        })
    }

    /// Those of these transactions that are open, or not yet finished.
    pub async fn unfinished(&self, numbers: &BTreeSet<u64>) -> Result<BTreeSet<u64>, MetaError> {
        let sql = "SELECT t.number FROM input(wanted) JOIN pico.transactional_id t ON t.number = input.wanted";
        let numbers = numbers.iter().map(|number| row![number]).collect();
        decode(self.db.read_bulk(sql, numbers).await?, |row| row.get("number"))
    }

    /// The partitions in which an unfinished transaction has an offset for this group.
    pub async fn unstable_offsets(&self, group: &str) -> Result<BTreeSet<PartitionId>, MetaError> {
        let sql = "SELECT t.id, t.revision, t.state FROM pico.transaction_group g
                   JOIN pico.transactional_id t ON t.id = g.transactional_id WHERE g.group_id = $1";
        let rows: TransactionRows =
            decode(self.db.read(sql, row![group]).await?, TransactionRow::read)?;
        let offsets =
            rows.values().filter_map(TransactionRow::transaction).flat_map(|it| it.each_offset());
        Ok(offsets.filter(|(of, ..)| *of == group).map(|(_, id, _)| id).collect())
    }

    /// Lets `edit` change or add the rows of these ids, and returns them as they then are. A commit's offsets go to
    /// their groups when its transaction leaves the row.
    pub async fn change(
        &self,
        writer: NodeEpoch,
        ids: &BTreeSet<String>,
        now: Timestamp,
        edit: impl FnOnce(&mut TransactionRows),
    ) -> Result<TransactionRows, MetaError> {
        let mut session = self.db.change_as(writer).await?;
        let old = lock(&mut *session, ids.iter()).await?;
        let mut rows = old.clone();
        edit(&mut rows);
        let mut changed =
            TransactionRows::from_iter(rows.extract_if(.., |id, row| old.get(id) != Some(row)));
        if changed.is_empty() {
            return Ok(rows);
        }
        let finished = changed.iter().filter_map(|(id, new)| {
            let number = |row: &TransactionRow| row.transaction().map(|it| it.number);
            old.get(id).filter(|old| number(old) != number(new))
        });
        offsets::commit(&mut *session, finished.collect(), now).await?;
        // The clock keeps revisions rising where a row was deleted and is made again.
        let floor =
            offsets::last_revision(&mut *session, &changed).await?.max(now.0.max(0) as u64 * 1000);
        changed.values_mut().for_each(|row| row.revision = row.revision.max(floor) + 1);
        write(&mut *session, &old, &changed).await?;
        session.commit().await?;
        rows.append(&mut changed);
        Ok(rows)
    }

    /// Forgets some ids that have been idle since before `cutoff`. Returns whether there were any.
    pub async fn expire(&self, writer: NodeEpoch, cutoff: Timestamp) -> Result<bool, MetaError> {
        let sql = "SELECT id, revision, state FROM pico.transactional_id WHERE number IS NULL AND due_ms < $1
                   ORDER BY due_ms LIMIT $2";
        let idle: TransactionRows =
            decode(self.db.read(sql, row![cutoff, PAGE_IDS]).await?, TransactionRow::read)?;
        if idle.is_empty() {
            return Ok(false);
        }
        let mut session = self.db.write_as(writer).await?;
        lock(&mut *session, idle.keys()).await?;
        let sql =
            "DELETE FROM pico.transactional_id WHERE (id, revision) IN (SELECT * FROM input(a, b))";
        session.bulk(sql, idle.iter().map(|(id, row)| row![id, row.revision]).collect()).await?;
        session.commit().await.map(|()| true)
    }

    /// Takes every id from its producer, since a database that was restored may have forgotten part of what that
    /// has done. Only commits stay, to be finished.
    pub async fn fence_all(&self, writer: NodeEpoch) -> Result<(), MetaError> {
        let sql = "SELECT id, revision, state FROM pico.transactional_id WHERE id > $1 ORDER BY id LIMIT $2";
        let mut after = String::new();
        loop {
            let mut session = self.db.write_as(writer).await?;
            let old: TransactionRows =
                decode(session.query(sql, row![&after, PAGE_IDS]).await?, TransactionRow::read)?;
            let Some((last, _)) = old.last_key_value() else { return Ok(()) };
            after.clone_from(last);
            let (mut kept, mut doomed) = (TransactionRows::new(), Vec::new());
            for (id, row) in &old {
                match row.committing() {
                    Some(_) => drop(kept.insert(
                        id.clone(),
                        TransactionRow { producer: None, previous: None, ..row.clone() },
                    )),
                    None => doomed.push((id, row)),
                }
            }
            write(&mut *session, &old, &kept).await?;
            offsets::reindex(
                &mut *session,
                doomed.iter().map(|&(id, row)| (id, Some(row), None)).collect(),
            )
            .await?;
            let sql = "DELETE FROM pico.transactional_id WHERE id IN (SELECT id FROM input(id))";
            session.bulk(sql, doomed.iter().map(|(id, _)| row![id]).collect()).await?;
            session.commit().await?;
        }
    }
}

/// Everyone locks in order, so that no two wait for each other.
pub(super) async fn lock(
    session: &mut AnySession,
    ids: impl Iterator<Item = &String>,
) -> Result<TransactionRows, MetaError> {
    let sql = "SELECT id, revision, state FROM pico.transactional_id WHERE id IN (SELECT wanted FROM input(wanted))
               ORDER BY id FOR UPDATE";
    decode(session.bulk(sql, ids.map(|id| row![id]).collect()).await?, TransactionRow::read)
}

/// `old` has those of the rows that exist, which are locked.
pub(super) async fn write(
    session: &mut AnySession,
    old: &TransactionRows,
    new: &TransactionRows,
) -> Result<(), MetaError> {
    let (changed, added): (Vec<_>, Vec<_>) = new.iter().partition(|(id, _)| old.contains_key(*id));
    let values =
        |rows: &[(&String, &TransactionRow)]| rows.iter().map(|(id, row)| row.values(id)).collect();
    let sql = "INSERT INTO pico.transactional_id SELECT * FROM input(a, b, c, d, e) WHERE true ON CONFLICT DO NOTHING RETURNING id";
    if session.bulk(sql, values(&added)).await?.len() < added.len() {
        return Err(MetaError::Conflict(
            "another node has just added a transactional id".to_owned(),
        ));
    }
    let sql = "UPDATE pico.transactional_id SET revision = input.b, number = input.c, due_ms = input.d, state = input.e
               FROM input(a, b, c, d, e) WHERE id = input.a";
    session.bulk(sql, values(&changed)).await?;
    offsets::reindex(session, new.iter().map(|(id, row)| (id, old.get(id), Some(row))).collect())
        .await
}
