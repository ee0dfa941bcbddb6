//! Making folders survive a power cut.

use std::io;
use std::path::Path;

/// Makes the names in a folder durable.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    std::fs::File::open(folder)?.sync_all()
}

/// Creates a folder and its missing parents, durably.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|path| !path.exists()).count();
    std::fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}
