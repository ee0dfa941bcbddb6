//! The controller with real workers, storage and RocksDB.

mod bench;
mod job;

use std::fs;
use std::sync::atomic::Ordering::SeqCst;

use millrace_proto::worker_command::Kind as Command;
use millrace_proto::{Trigger, WorkerCommand};

use self::bench::{Bench, until};
use self::job::{FAREWELL, SPLITS};
use super::{Entry, Outcome, Update, prefetch};
use crate::checkpoint::{CheckpointKey, Storage, files_of};
use crate::launch::Embedded;
use crate::location::Location;

#[tokio::test]
async fn a_new_controller_takes_running_workers_over() {
    let bench = Bench::new();
    let crew = bench.crew(1, &[0, 1]).await;
    let (remote, controller) = bench.steer(&crew, Entry::First).await;
    bench.feed().await;
    bench.is_deposed.store(true, SeqCst);
    assert!(remote.suspend().await.is_err() && controller.await.unwrap().is_err());
    assert_eq!(bench.world.output(), [0; 0]);

    // The checkpoint was recorded after all: its commit is repeated, and the sources resume.
    bench.is_deposed.store(false, SeqCst);
    let (_, controller) = bench.steer(&crew, Entry::Adopt).await;
    bench.all_is_committed().await;
    bench.feed().await;
    controller.abort();
    let _ = controller.await;

    // A trigger that reached only one worker blocks nothing, and its number is not used again.
    let trigger = Trigger { checkpoint: 2, ..Trigger::default() };
    crew.workers[0].0.send(WorkerCommand { kind: Some(Command::Trigger(trigger)) }).unwrap();
    bench.feed().await;
    bench.feed().await;
    let (remote, _controller) = bench.steer(&crew, Entry::Adopt).await;
    assert_eq!(remote.checkpoint().await.unwrap(), CheckpointKey { epoch: 1, id: 3 });
    bench.all_is_committed().await;
}

#[tokio::test]
async fn a_drain_fires_what_is_open_and_outlasts_its_controller() {
    let bench = Bench::new();
    let crew = bench.crew(1, &[0, 1]).await;
    let (remote, controller) = bench.steer(&crew, Entry::First).await;
    bench.feed().await;
    bench.is_deposed.store(true, SeqCst);
    assert!(remote.drain(Location::Local(bench.path("saved"))).await.is_err());
    assert!(controller.await.unwrap().is_err());

    bench.is_deposed.store(false, SeqCst);
    let (remote, controller) = bench.steer(&crew, Entry::Adopt).await;
    let saved = remote.drain(Location::Local(bench.path("saved"))).await.unwrap();
    assert_eq!(controller.await.unwrap().unwrap(), Outcome::Stopped);
    assert!(Storage::open(&saved).unwrap().latest().await.unwrap().unwrap().is_final);
    let expected = [bench.world.expected(), vec![FAREWELL; 2]].concat();
    bench.world.available.fetch_add(100, SeqCst);
    let crew = bench.crew(2, &[0]).await;
    let (_, controller) = bench.steer(&crew, Entry::Restart).await;
    assert_eq!(controller.await.unwrap().unwrap(), Outcome::Finished);
    assert_eq!(bench.world.output(), expected);
}

#[tokio::test]
async fn a_savepoint_commits_nothing_and_a_stop_commits_all() {
    let bench = Bench::new();
    let parent = Location::Local(bench.path("saved"));
    let crew = bench.crew(1, &[0, 1]).await;
    let (remote, controller) = bench.steer(&crew, Entry::First).await;
    bench.feed().await;
    let saved = remote.savepoint(parent.clone()).await.unwrap();
    bench.feed().await;
    assert_eq!((bench.world.output().len(), *bench.recorded.lock()), (0, None));
    controller.abort();
    drop(crew);

    let imported = bench.storage.import(&saved, false).await.unwrap();
    *bench.recorded.lock() = Some(CheckpointKey::of(&imported));
    let written = bench.world.written.load(SeqCst);
    let crew = bench.crew(imported.epoch + 1, &[0, 1, 2]).await;
    let (remote, controller) = bench.steer(&crew, Entry::First).await;
    until(|| bench.world.written.load(SeqCst) == written + 200).await;
    let stopped = remote.stop(parent).await.unwrap();
    assert_eq!(controller.await.unwrap().unwrap(), Outcome::Stopped);
    assert_eq!(bench.world.output(), bench.world.expected());
    let stopped = Storage::open(&stopped).unwrap().latest().await.unwrap().unwrap();
    assert!(stopped.states.iter().all(|it| it.pending_commits.is_empty() && !it.finished));
}

#[tokio::test]
async fn a_rescale_needs_from_storage_only_what_is_neither_prefetched_nor_on_the_host() {
    let bench = Bench::new();
    let old = bench.crew(1, &[0, 1]).await;
    let (remote, controller) = bench.steer(&old, Entry::First).await;
    bench.feed().await;
    remote.checkpoint().await.unwrap();
    let ahead = bench.last_recorded().await.unwrap();
    // Host 0 keeps its part, one file of which has rotted. Host 1 must not fetch that part.
    let rotten = fs::read_dir(bench.path("host-0/cache")).unwrap().next().unwrap().unwrap().path();
    fs::remove_file(&rotten).and_then(|()| fs::write(&rotten, "rot")).unwrap();
    let new = bench.crew(2, &[0, 2, 1]).await;
    prefetch(&mut new.links(), &bench.storage, &ahead).await.unwrap();
    assert!(!bench.path("host-1/cache").join(rotten.file_name().unwrap()).exists());

    bench.feed().await;
    remote.suspend().await.unwrap();
    assert_eq!(controller.await.unwrap().unwrap(), Outcome::Suspended);
    let spoil = |path: &str| {
        // Writing in place would also reach the hosts' links to the file.
        let file = bench.path("checkpoints").join(path);
        fs::remove_file(&file).and_then(|()| fs::write(&file, "")).unwrap();
    };
    files_of(&ahead).into_keys().for_each(spoil);
    let (remote, _controller) = bench.steer(&new, Entry::Restart).await;
    bench.feed().await;
    remote.checkpoint().await.unwrap();
    bench.all_is_committed().await;
}

#[tokio::test]
async fn a_prefetch_gets_all_files_that_are_still_there() {
    let bench = Bench::new();
    let old = bench.crew(1, &[0, 1]).await;
    let (remote, _controller) = bench.steer(&old, Entry::First).await;
    for _ in 0..4 {
        bench.feed().await;
        remote.checkpoint().await.unwrap();
    }
    let ahead = bench.last_recorded().await.unwrap();
    let mut files = files_of(&ahead).into_keys();
    fs::remove_file(bench.path("checkpoints").join(files.next().unwrap())).unwrap();
    let new = bench.crew(2, &[2]).await;
    prefetch(&mut new.links(), &bench.storage, &ahead).await.unwrap();
    let fetched = fs::read_dir(bench.path("host-2/attempt-2/fetched")).unwrap();
    assert_eq!(fetched.count(), files.count());
}

#[tokio::test]
async fn a_job_restarts_when_its_hosts_disk_fails() {
    let bench = Bench::new();
    let crew = bench.crew(1, &[0]).await;
    let (remote, controller) = bench.steer(&crew, Entry::First).await;
    bench.feed().await;
    remote.checkpoint().await.unwrap();
    bench.feed().await;
    fs::rename(bench.path("host-0"), bench.path("gone")).unwrap();
    fs::write(bench.path("host-0"), "in the way").unwrap();
    assert!(remote.checkpoint().await.is_err());
    assert!(controller.await.unwrap().unwrap_err().is_transient());

    let crew = bench.crew(2, &[0]).await;
    let (_, controller) = bench.steer(&crew, Entry::Restart).await;
    assert!(controller.await.unwrap().unwrap_err().is_transient());

    let crew = bench.crew(3, &[1]).await;
    let (remote, _controller) = bench.steer(&crew, Entry::Restart).await;
    until(|| bench.world.written.load(SeqCst) >= 300 * SPLITS).await;
    remote.checkpoint().await.unwrap();
    bench.all_is_committed().await;
}

#[tokio::test]
async fn a_job_rides_out_a_store_that_fails_and_loses_files() {
    let bench = Bench::new();
    let crew = bench.crew(1, &[0, 1]).await;
    let (remote, controller) = bench.steer(&crew, Entry::First).await;
    bench.feed().await;
    remote.checkpoint().await.unwrap();
    let state = bench.path("checkpoints/state");
    fs::remove_dir_all(&state).and_then(|()| fs::write(&state, "in the way")).unwrap();
    bench.feed().await;
    let error = remote.stop(Location::Local(bench.path("saved"))).await.unwrap_err();
    assert!(error.to_string().contains("cannot write the checkpoint file"), "{error}");
    bench.feed().await;
    let is_failure = |update: &&Update| matches!(update, Update::CheckpointFailed { .. });
    until(|| bench.updates.lock().iter().filter(is_failure).count() >= 2).await;
    assert_eq!(bench.world.output().len(), 200);

    fs::remove_file(&state).unwrap();
    bench.all_is_committed().await;
    let last = bench.last_recorded().await.unwrap();
    until(|| fs::read_dir(&state).unwrap().count() == files_of(&last).len()).await;
    controller.abort();
    drop(crew);
    let crew = bench.crew(2, &[2]).await;
    let (remote, _controller) = bench.steer(&crew, Entry::Restart).await;
    bench.feed().await;
    remote.checkpoint().await.unwrap();
    bench.all_is_committed().await;
}

#[tokio::test]
async fn an_embedded_job_goes_on_after_a_failure_that_may_pass() {
    let (bench, embedded) = (Bench::new(), Embedded::default());
    let mut graph = bench.world.graph();
    graph.settings.checkpoint_dir = Some(Location::Local(bench.path("embedded")));
    graph.settings.checkpoint_interval = std::time::Duration::from_millis(20);
    let mut starts = 0;
    let run = embedded.run(graph, |update| starts += usize::from(*update == Update::Running));
    let script = async {
        bench.feed().await;
        bench.all_is_committed().await;
        bench.world.hiccups.store(true, SeqCst);
        until(|| !bench.world.hiccups.load(SeqCst)).await;
        bench.feed().await;
        bench.all_is_committed().await;
        embedded.stop.cancel();
    };
    let (finished, ()) = tokio::join!(run, script);
    assert_eq!((finished.unwrap().outcome, starts), (Outcome::Cancelled, 2));
}
