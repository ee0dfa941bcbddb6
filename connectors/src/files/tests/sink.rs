use std::time::Duration;

use rand::prelude::*;

use super::*;
use crate::CsvOptions;
use crate::typed::Writing;

fn lines(compression: Option<Compression>) -> Layout {
    Layout::Lines(Writing::<u32>::text().encoders(), compression)
}

fn committed(folder: &Folder) -> Vec<u32> {
    let Ok(files) = folder.place().list() else { return Vec::new() };
    let text = files.iter().flat_map(|file| read_text(file, None, usize::MAX).unwrap()).collect();
    let mut numbers =
        Vec::from_iter(String::from_utf8(text).unwrap().lines().map(|n| n.parse().unwrap()));
    numbers.sort_unstable();
    numbers
}

fn by_parity(batch: Batch) -> Result<Vec<(String, Batch)>> {
    let (even, odd): (Vec<u32>, _) =
        batch.downcast::<Vec<u32>>()?.into_iter().partition(|n| n % 2 == 0);
    Ok(vec![("p=0/".into(), Batch::new(even)), ("p=a%2Fb/".into(), Batch::new(odd))])
}

#[test]
fn each_row_appears_once_wherever_the_job_crashes() {
    for seed in 0..24 {
        let mut rng = StdRng::seed_from_u64(seed);
        let folder = if seed % 2 == 0 { Folder::on_disk() } else { Folder::in_bucket() };
        let compression =
            *[None, Some(Compression::Gzip), Some(Compression::Zstd)].choose(&mut rng).unwrap();
        let interval = rng.random_bool(0.7).then_some(Duration::from_secs(3600));
        let rolling = Rolling { size: rng.random_range(20..200), interval, inactivity: None };
        let files = FileSink {
            rolling,
            partition: Some(Box::new(by_parity)),
            ..folder.sink(lines(compression))
        };
        let sink = files.build().unwrap();
        // The last completed checkpoint: how many rows it covers, and what it left pending.
        let (mut covered, mut stored) = (0, None::<Vec<Vec<u8>>>);
        for epoch in 1..5 {
            for _ in 0..2 {
                sink.recover(&attempt(epoch), stored.as_deref()).unwrap();
            }
            assert_eq!(committed(&folder), Vec::from_iter(0..covered), "seed {seed}");
            let (mut writer, mut written, mut pending) =
                (sink.open(&attempt(epoch), 0).unwrap(), covered, Vec::new());
            for _ in 0..rng.random_range(0..8) {
                let rows = written..written + rng.random_range(0..20);
                written = rows.end;
                writer.write(Batch::new(Vec::from_iter(rows))).unwrap();
                pending.extend(prepare(&mut *writer));
                if rng.random_bool(0.7) {
                    (covered, stored) = (written, Some(pending.clone()));
                    if rng.random() {
                        sink.commit(&std::mem::take(&mut pending)).unwrap();
                    }
                }
                assert!(committed(&folder).last().is_none_or(|&last| last < covered));
            }
        }
        sink.recover(&attempt(5), stored.as_deref()).unwrap();
        assert!(
            folder.within(".part-*").list().is_err()
                && folder.1.iter().all(|root| {
                    std::fs::read_dir(root).unwrap().all(|entry| entry.unwrap().path().is_dir())
                })
        );
    }
}

#[test]
fn recovery_leaves_the_pieces_of_other_jobs_and_later_attempts() {
    let folder = Folder::on_disk();
    let sink = folder.sink(lines(None)).build().unwrap();
    let pending =
        [attempt(1), attempt(3), Attempt { lineage: "other".into(), epoch: 1 }].map(|attempt| {
            let mut writer = sink.open(&attempt, 0).unwrap();
            writer.write(Batch::new(vec![attempt.epoch as u32])).unwrap();
            prepare(&mut *writer).unwrap()
        });
    sink.recover(&attempt(2), None).unwrap();
    sink.commit(&pending).unwrap();
    assert_eq!(committed(&folder), [1, 3]);
}

#[test]
fn a_sweep_removes_what_a_woken_worker_wrote_after_the_recovery() {
    for folder in [Folder::on_disk(), Folder::in_bucket()] {
        let sink = folder.sink(lines(None)).build().unwrap();
        sink.recover(&attempt(2), None).unwrap();
        let pending = [1, 2].map(|epoch| {
            let mut writer = sink.open(&attempt(epoch), 0).unwrap();
            writer.write(Batch::new(vec![epoch as u32])).unwrap();
            prepare(&mut *writer).unwrap()
        });
        sink.sweep(&attempt(2)).unwrap();
        sink.commit(&pending).unwrap();
        assert_eq!(committed(&folder), [2]);
    }
}

#[test]
fn a_file_stays_open_across_checkpoints_until_it_is_due() {
    for (interval, files) in
        [(None, 3), (Some(Duration::from_secs(3600)), 1), (Some(Duration::ZERO), 3)]
    {
        let folder = Folder::on_disk();
        let rolling = Rolling { interval, ..Rolling::default() };
        let sink = FileSink { rolling, ..folder.sink(lines(None)) }.build().unwrap();
        let mut writer = sink.open(&attempt(1), 0).unwrap();
        for n in 0..3_u32 {
            writer.write(Batch::new(vec![n])).unwrap();
            sink.commit(&Vec::from_iter(prepare(&mut *writer))).unwrap();
        }
        writer.finish().unwrap();
        sink.commit(&Vec::from_iter(prepare(&mut *writer))).unwrap();
        assert_eq!(
            (folder.place().list().unwrap().len(), committed(&folder)),
            (files, vec![0, 1, 2])
        );
    }
}

#[test]
fn files_roll_between_rows_and_each_has_the_header() {
    #[derive(Clone, serde::Serialize)]
    struct Row {
        text: &'static str,
    }
    let (folder, options) =
        (Folder::on_disk(), CsvOptions { header: Some(true), ..CsvOptions::default() });
    let layout = Layout::Lines(Writing::<Row>::csv_with(options).encoders(), None);
    let rolling = Rolling { size: 8, ..Rolling::default() };
    write_all(
        FileSink { rolling, ..folder.sink(layout) },
        [["a\nb\nc", "d"].map(|text| Row { text }).to_vec()],
    );
    let files = folder.place().list().unwrap();
    let texts =
        Vec::from_iter(files.iter().map(|file| std::fs::read_to_string(&file.name).unwrap()));
    assert_eq!(texts, ["text\n\"a\nb\nc\"\n", "text\nd\n"]);
}

#[test]
fn a_partition_that_could_not_be_committed_is_refused_when_it_is_written() {
    let folder = Folder::on_disk();
    let partition: Partition =
        Box::new(|batch| Ok(vec![(format!("p={}/", "x".repeat(254)), batch)]));
    let sink = FileSink { partition: Some(partition), ..folder.sink(lines(None)) }.build().unwrap();
    let written = sink.open(&attempt(1), 0).unwrap().write(Batch::new(vec![1_u32]));
    assert!(written.unwrap_err().to_string().contains("is too long"));
}
