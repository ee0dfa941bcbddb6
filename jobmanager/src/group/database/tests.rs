use millrace_proto::JobRecord;
use rand::prelude::*;

use super::*;
use crate::group::Replica;

fn entry(term: u64, index: u64) -> RaftEntry {
    RaftEntry { term, index, ..RaftEntry::default() }
}

#[test]
fn what_is_read_back_is_what_the_log_in_memory_holds() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
    let (mut database, mut model) = Database::open(folder.path(), 1, 3).unwrap();
    for term in 1..60 {
        let (snapshot, end) = (model.snapshot.index, model.entries.len() as u64);
        let first = snapshot + 1 + random.random_range(0..=end);
        let snapshot = RaftSnapshot { term, index: first - 1, ..RaftSnapshot::default() };
        let write = Write {
            member: MemberState { term, ..model.member },
            snapshot: random.random_bool(0.2).then_some(snapshot),
            entries: (first..first + random.random_range(0..5)).map(|i| entry(term, i)).collect(),
        };
        database.write(&write).unwrap();
        model.update(write);
        let keys = database.db.iterator(rocksdb::IteratorMode::Start).count();
        assert!(keys <= model.entries.len() + 2, "entries are left behind");
        if term % 10 == 0 {
            drop(database);
            let log;
            (database, log) = Database::open(folder.path(), 1, 3).unwrap();
            assert_eq!(log, model);
        }
    }
}

#[test]
fn the_folder_of_another_member_or_a_later_release_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let refusal =
        |seat, seats| Database::open(folder.path(), seat, seats).err().unwrap().to_string();
    let (mut database, log) = Database::open(folder.path(), 1, 3).unwrap();
    drop(database);
    assert!(refusal(2, 3).contains("job manager 2 of 3"));
    assert!(refusal(1, 5).contains("the same --peers"));

    (database, _) = Database::open(folder.path(), 1, 3).unwrap();
    let member = MemberState { format_version: FORMAT_VERSION + 1, ..log.member };
    database.write(&Write { member, snapshot: None, entries: Vec::new() }).unwrap();
    drop(database);
    assert!(refusal(1, 3).contains("newer Millrace"));
}

/// The fixture is the log of a group of one, with one job in its snapshot and one in an entry.
/// It is never written again: a new format version gets a fixture of its own.
#[test]
fn a_log_of_format_version_1_is_opened() {
    let folder = tempfile::tempdir().unwrap();
    for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/v1").read_dir().unwrap() {
        let file = file.unwrap();
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    let (mut database, log) = Database::open(folder.path(), 0, 1).unwrap();
    let mut replica = Replica::new(log, u64::MAX).unwrap();
    replica.advance(&mut database).unwrap();
    assert!(replica.reign().is_some());
    let gist = |record: &JobRecord| {
        let (status, checkpoint) = (record.status.clone().unwrap(), record.checkpoint.unwrap());
        let arguments = record.program.as_ref().unwrap().arguments.join(" ");
        format!(
            "{} {:?} {} {} {arguments}",
            status.name,
            status.state(),
            status.parallelism,
            checkpoint.id
        )
    };
    let jobs: Vec<_> = replica.jobs().values().map(gist).collect();
    assert_eq!(
        jobs,
        ["clicks Canceled 1 7 --input feed.json", "orders Running 2 8 --input feed.json"]
    );
}
