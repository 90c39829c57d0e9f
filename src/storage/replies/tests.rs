use super::*;
use crate::format::request_hash;

fn reply(number: u64) -> KeptReply {
    let id = request_hash(&number.to_string());
    KeptReply { expires_ms: number, reply: number.to_le_bytes().into(), ..KeptReply::with_id(id) }
}

/// As a checkpoint does.
fn save(replies: &mut Replies, numbers: std::ops::Range<u64>, now_ms: u64) {
    let new = numbers.map(reply).sorted_by_key(KeptReply::id).collect_vec();
    replies.add(&new.iter().collect_vec(), now_ms, 0).unwrap();
    replies.merge(now_ms, u64::MAX).unwrap();
    replies.delete_unused_files().unwrap();
}

fn filled(directory: &Path, filter_bytes_max: u64) -> Replies {
    let mut replies = Replies::open(directory, &[], filter_bytes_max).unwrap();
    (0..20).for_each(|run| save(&mut replies, run * 200..(run + 1) * 200, 0));
    replies
}

#[test]
fn every_reply_is_found_however_small_the_filters_must_be() {
    // In 4 KiB, the two merged runs have 5 bits for each ID, and each errs 15 times in 100.
    for (filter_bytes_max, errors) in [(u64::MAX, 0..10), (4096, 2500..3500), (0, 9000..10_001)] {
        let directory = tempfile::tempdir().unwrap();
        let rows = filled(directory.path(), filter_bytes_max).rows();
        assert_eq!(numbers(directory.path()).unwrap().len(), 2 + 4);

        let replies = Replies::open(directory.path(), &rows, filter_bytes_max).unwrap();
        let filter_bytes: u64 = replies.runs.iter().map(|run| run.filter.bytes()).sum();
        assert!(filter_bytes <= filter_bytes_max.max(6 * 64), "{filter_bytes}");
        let view = replies.view();
        for kept in (0..4000).step_by(7).map(reply) {
            assert_eq!(view.find(kept.id()).unwrap(), [kept]);
        }
        let found = (5000..15_000).filter(|&it| view.may_have(reply(it).id())).count();
        assert!(errors.contains(&found), "{found} with {filter_bytes_max}");
        assert_eq!(view.find(reply(5000).id()).unwrap(), []);
    }
}

#[test]
fn an_expired_run_goes_once_no_lookup_has_it() {
    let directory = tempfile::tempdir().unwrap();
    let mut replies = filled(directory.path(), u64::MAX);
    let lookup = replies.view();
    save(&mut replies, 0..0, 3999);
    assert_eq!(replies.next_expiry_ms(), Some(3999));
    assert_eq!(lookup.find(reply(1).id()).unwrap(), [reply(1)]);

    drop(lookup);
    save(&mut replies, 0..0, 3999);
    assert_eq!(numbers(directory.path()).unwrap().len(), 1);
}

#[test]
fn any_flipped_bit_is_an_error_that_names_the_file_and_stops_no_save() {
    let directory = tempfile::tempdir().unwrap();
    let mut replies = Replies::open(directory.path(), &[], u64::MAX).unwrap();
    save(&mut replies, 0..40, 0);
    let path = directory.path().join(file_name(0));
    let sound = fs::read(&path).unwrap();
    for at in (0..sound.len()).rev() {
        let mut flipped = sound.clone();
        flipped[at] ^= 1 << (at % 8);
        fs::write(&path, flipped).unwrap();
        let error = verify(directory.path(), replies.rows()[0]).unwrap_err();
        assert!(error.to_string().contains("replies-0 is damaged"), "{error}");
        let opened = Replies::open(directory.path(), &replies.rows(), u64::MAX).unwrap();
        assert!(opened.view().may_have(reply(at as u64 % 40).id()));
    }
    (1..20).for_each(|run| save(&mut replies, run * 40..(run + 1) * 40, 0));
    assert_eq!(replies.view().find(reply(50).id()).unwrap(), [reply(50)]);
    assert_eq!(replies.rows().len(), 8 + 1 + 4);
}
