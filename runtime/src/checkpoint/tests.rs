use std::fs;
use std::path::Path;

use millrace_proto::{Checkpoint, SealedCheckpoint, StateFile, StoredShard, SubtaskState};
use prost::Message;

use super::{CheckpointKey, Storage};

fn key(epoch: u64, id: u64) -> CheckpointKey {
    CheckpointKey { epoch, id }
}

async fn upload(storage: &Storage, key: CheckpointKey, name: &str, content: &[u8]) -> StateFile {
    let local = tempfile::tempdir().unwrap();
    fs::write(local.path().join(name), content).unwrap();
    storage.upload(key, local.path(), name).await.unwrap()
}

async fn complete(storage: &Storage, key: CheckpointKey, files: &[&StateFile]) -> Checkpoint {
    let files = files.iter().copied().cloned().collect();
    let shards = vec![StoredShard { files, ..StoredShard::default() }];
    let states = vec![SubtaskState { shards, ..SubtaskState::default() }];
    let checkpoint = Checkpoint { id: key.id, epoch: key.epoch, states, ..Checkpoint::default() };
    storage.store(&checkpoint).await.unwrap();
    checkpoint
}

/// What the names of the state files end in.
fn state_files(folder: &Path) -> String {
    let entries = fs::read_dir(folder.join("state")).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> = names.map(|it| it.rsplit('-').next().unwrap().to_owned()).collect();
    names.sort();
    names.join(" ")
}

#[tokio::test]
async fn clean_up_deletes_what_is_unneeded_and_nothing_that_came_later() {
    let root = tempfile::tempdir().unwrap();
    let storage = Storage::open(&root.path().into()).unwrap();
    let file = async |key, name| upload(&storage, key, name, b"").await;
    let (shared, old) = (file(key(1, 1), "shared").await, file(key(1, 1), "old").await);
    let first = complete(&storage, key(1, 1), &[&shared, &old]).await;
    complete(&storage, key(1, 2), &[&shared, &file(key(1, 2), "unrecorded").await]).await;
    let mut second = complete(&storage, key(2, 2), &[&shared, &file(key(2, 2), "new").await]).await;
    file(key(2, 3), "next").await;
    fs::write(root.path().join("state/1-9-x-half#1"), "").unwrap();

    storage.prune(&first).await.unwrap();
    assert_eq!(state_files(root.path()), "half#1 new next old shared unrecorded");
    second.earlier = vec![key(1, 1).to_string()];
    storage.prune(&second).await.unwrap();
    assert_eq!(state_files(root.path()), "new next old shared");
    second.earlier.clear();
    storage.prune(&second).await.unwrap();
    storage.prune(&first).await.unwrap();
    assert_eq!(state_files(root.path()), "new next shared");
    assert_eq!(fs::read_dir(root.path().join("metadata")).unwrap().count(), 1);
    assert_eq!(storage.latest().await.unwrap(), Some(second));
}

#[tokio::test]
async fn damage_is_an_error_that_names_the_file() {
    let (root, local) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let storage = Storage::open(&root.path().into()).unwrap();
    let file = upload(&storage, key(1, 10), "a.sst", b"good").await;
    complete(&storage, key(1, 9), &[&file]).await;
    complete(&storage, key(1, 10), &[&file]).await;
    for content in ["evil", "goo", ""] {
        fs::write(root.path().join(&file.path), content).unwrap();
        let copy = local.path().join(content.len().to_string());
        let error = storage.download(&file, &copy).await.unwrap_err();
        assert!(error.to_string().contains(&file.path) && !error.is_transient(), "{error}");
    }
    let metadata = root.path().join("metadata/1-10");
    let whole = fs::read(&metadata).unwrap();
    for cut in 0..whole.len() {
        fs::write(&metadata, &whole[..cut]).unwrap();
        assert!(storage.latest().await.unwrap_err().to_string().contains("1-10 is damaged"));
    }
    let newer = SealedCheckpoint { format_version: 99, ..SealedCheckpoint::default() };
    fs::write(&metadata, newer.encode_to_vec()).unwrap();
    assert!(storage.latest().await.unwrap_err().to_string().contains("from a newer Millrace"));
}

#[tokio::test]
async fn a_savepoint_needs_neither_its_job_nor_its_place() {
    let root = tempfile::tempdir().unwrap();
    let open = |name| Storage::open(&root.path().join(name).as_path().into()).unwrap();
    let (job, content) = (open("job"), (0..9 << 20).map(|n| (n % 251) as u8).collect::<Vec<_>>());
    let file = upload(&job, key(1, 1), "a.sst", &content).await;
    let checkpoint = complete(&job, key(1, 1), &[&file, &file]).await;
    let saved = job.export(checkpoint, &root.path().into()).await.unwrap();
    job.clear().await.unwrap();
    let moved = root.path().join("moved");
    fs::rename(saved.as_path().unwrap(), &moved).unwrap();

    let next = open("next");
    let imported = next.import(&moved.as_path().into(), false).await.unwrap();
    fs::remove_dir_all(moved).unwrap();
    assert_eq!(next.load(CheckpointKey::of(&imported)).await.unwrap(), imported);
    assert!(imported.is_imported && !imported.lineage.is_empty());
    let copy = root.path().join("copy");
    next.download(&imported.states[0].shards[0].files[1], &copy).await.unwrap();
    assert!(fs::read(copy).unwrap() == content);
    assert_eq!(state_files(&root.path().join("next")), "0");
}
