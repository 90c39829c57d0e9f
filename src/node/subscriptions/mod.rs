//! Readers that wait for entries.
//!
//! A subscription does nothing until its client asks for a frame, so one that stalls holds a cursor
//! and no entries. Waiting is never logged.
//!
//! - `reader`: a plain reader is woken by a change, and looks for itself.
//! - `group_reader` and `waiting`: a delivery is a write, so a consumer joins the partition's
//!   waiters, and sleeps until one has been made for it.
//! - `watches`, `legs` and `awaiting`: the same over several partitions, or on another node.
//! - `cursors`: where a subscription stands. Both kinds look only at streams that have changed.
//! - `pace`: limits, timeouts and heartbeats. `grace`: work that was running when a deadline was set.

mod awaiting;
mod cursors;
mod grace;
mod group_reader;
mod legs;
mod pace;
mod reader;
mod waiting;
mod watches;
