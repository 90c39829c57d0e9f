//! Taking back a stream's changes.

use super::{Delayed, Entries, Groups, Marks, Receipts, Retention, Stream, Timeline};
use crate::structures::undo::Undo;

pub struct Mark {
    marks: Marks,
    timeline: Timeline,
    retention: Option<Retention>,
    entries: <Entries as Undo>::Mark,
    groups: <Groups as Undo>::Mark,
    receipts: Option<<Receipts as Undo>::Mark>,
    delayed: Option<<Delayed as Undo>::Mark>,
}

impl Undo for Stream {
    type Mark = Box<Mark>;

    fn begin(&mut self) -> Self::Mark {
        Box::new(Mark {
            marks: self.marks,
            timeline: self.timeline.clone(),
            retention: self.retention(),
            entries: self.entries.begin(),
            groups: self.groups.begin(),
            receipts: self.receipts.begin(),
            delayed: self.delayed.begin(),
        })
    }

    fn keep(&mut self) {
        self.entries.keep();
        self.groups.keep();
        self.receipts.keep();
        self.delayed.keep();
    }

    fn undo(&mut self, mark: Self::Mark) {
        let Self { marks, timeline, retention, entries, groups, receipts, delayed } = self;
        *marks = mark.marks;
        *timeline = mark.timeline;
        *retention = mark.retention.map(Box::new);
        entries.undo(mark.entries);
        groups.undo(mark.groups);
        receipts.undo(mark.receipts);
        delayed.undo(mark.delayed);
    }
}
