use std::fs;
use std::path::Path;

use millrace_proto::{Checkpoint, StateFile, SubtaskState};

use super::Storage;

/// Uploads a database of these files, each of which holds its own name.
async fn upload(
    storage: &Storage,
    id: u64,
    names: &[&str],
    stored: &[StateFile],
) -> Vec<StateFile> {
    let local = tempfile::tempdir().unwrap();
    names.iter().for_each(|name| fs::write(local.path().join(name), name).unwrap());
    storage.upload_folder(id, local.path(), stored).await.unwrap()
}

async fn complete(storage: &Storage, id: u64, files: &[StateFile]) {
    let states = vec![SubtaskState { files: files.to_vec(), ..SubtaskState::default() }];
    storage.store(&Checkpoint { id, states, ..Checkpoint::default() }).await.unwrap();
}

/// Each state file's checkpoint and name.
fn state_files(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder.join("state")).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> =
        names.map(|name| format!("{}{}", &name[..2], name.rsplit('-').next().unwrap())).collect();
    names.sort();
    names
}

#[tokio::test]
async fn only_new_tables_are_uploaded_and_only_unneeded_files_are_deleted() {
    let root = tempfile::tempdir().unwrap();
    let storage = Storage::open(root.path()).unwrap();
    let mut files = Vec::new();
    for (id, names) in
        (1..).zip([["a.sst", "b.sst", "M"], ["a.sst", "c.sst", "M"], ["a.sst", "d.sst", "M"]])
    {
        files = upload(&storage, id, &names, &files).await;
        complete(&storage, id, &files).await;
    }
    upload(&storage, 3, &["abandoned.sst"], &[]).await;
    upload(&storage, 4, &["next.sst"], &[]).await;
    fs::write(root.path().join("state/3-x-half.sst#1"), "").unwrap();

    storage.prune(2).await.unwrap();
    assert_eq!(
        state_files(root.path()),
        ["1-a.sst", "2-M", "2-c.sst", "3-M", "3-d.sst", "4-next.sst"]
    );
    storage.prune(1).await.unwrap();
    assert_eq!(state_files(root.path()), ["1-a.sst", "3-M", "3-d.sst", "4-next.sst"]);
    assert_eq!(storage.latest().await.unwrap().unwrap().id, 3);
}

#[tokio::test]
async fn damage_is_an_error_that_names_the_file() {
    let (root, local) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let storage = Storage::open(root.path()).unwrap();
    let files = upload(&storage, 10, &["a.sst"], &[]).await;
    complete(&storage, 9, &files).await;
    complete(&storage, 10, &files).await;
    for content in ["b.sst", "a.ss", ""] {
        fs::write(root.path().join(&files[0].path), content).unwrap();
        let error = storage.download_folder(&files, local.path()).await.unwrap_err();
        assert!(error.to_string().contains(&files[0].path), "{error}");
    }
    let metadata = root.path().join("metadata/10");
    let whole = fs::read(&metadata).unwrap();
    for cut in 0..whole.len() {
        fs::write(&metadata, &whole[..cut]).unwrap();
        assert!(storage.latest().await.unwrap_err().to_string().contains("metadata/10 is damaged"));
    }
}
