//! Which of an epoch's tables each batch goes to. Only the writer needs to know: readers and seals
//! go to all of them.

use std::collections::VecDeque;

use pico_record::WalPosition;

#[derive(Debug)]
pub(super) struct Ring {
    /// The tables in use, oldest first, each with the first number that it takes. Never empty.
    spans: VecDeque<(u32, WalPosition)>,
    free: VecDeque<u32>,
    /// What the newest has been given.
    size_bytes: u64,
    /// No number from here on has a table yet.
    next: WalPosition,
    /// The batch that the server confirmed last, and its table, until it is trimmed. A server that has
    /// gone back in time has lost this one first.
    pub(super) last_stored: Option<(WalPosition, u32)>,
}

impl Ring {
    pub(super) fn new(tables: u32) -> Self {
        let spans = VecDeque::from([(0, WalPosition(0))]);
        Self {
            spans,
            free: (1..tables).collect(),
            size_bytes: 0,
            next: WalPosition(0),
            last_stored: None,
        }
    }

    /// The same number always gets the same table. If none is free, the newest grows on.
    pub(super) fn place(
        &mut self,
        number: WalPosition,
        size_bytes: u64,
        table_max_bytes: u64,
    ) -> u32 {
        if number >= self.next && self.size_bytes >= table_max_bytes {
            self.rotate();
        }
        self.next = self.next.max(number + 1);
        self.size_bytes += size_bytes;
        self.spans.iter().rfind(|(_, first)| *first <= number).unwrap_or(&self.spans[0]).0
    }

    /// The oldest table, if all its batches are below `floor`.
    pub(super) fn spent(&mut self, floor: WalPosition) -> Option<u32> {
        // A table that holds trimmed batches is not written further, so the next trim empties it.
        if self.spans.back().is_some_and(|(_, first)| *first < floor.min(self.next)) {
            self.rotate();
        }
        self.spans.get(1).filter(|(_, first)| *first <= floor).map(|_| self.spans[0].0)
    }

    /// A spent table has been emptied.
    pub(super) fn reuse(&mut self, table: u32) {
        self.free.extend(self.spans.pop_front_if(|(oldest, _)| *oldest == table).map(|_| table));
    }

    fn rotate(&mut self) {
        if let Some(table) = self.free.pop_front() {
            self.spans.push_back((table, self.next));
            self.size_bytes = 0;
        }
    }
}
