//! Lays the built simulator out under the names of NVIDIA's libraries.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

const LIBRARY: &str = "libgpumemprof_sim.so";
const DRIVER: &str = "libcuda.so.1";

#[derive(Clone, Debug, Default, Hash)]
pub struct Layout {
    pub without_nvml: bool,
    pub versioned_name_only: bool,
    pub missing_symbols: BTreeSet<String>,
}

impl Layout {
    /// Returns a directory beside the build, which all tests with this layout share.
    pub fn install(&self) -> PathBuf {
        let library = built_library();
        self.install_from(&library)
            .unwrap_or_else(|error| panic!("cannot install {}: {error}", library.display()))
    }

    fn install_from(&self, library: &Path) -> io::Result<PathBuf> {
        let mut hasher = DefaultHasher::new();
        (self, library, library.metadata()?.modified()?).hash(&mut hasher);
        let root = library.with_file_name("simulated-drivers");
        let directory = root.join(format!("{:016x}", hasher.finish()));
        if !directory.exists() {
            fs::create_dir_all(&root)?;
            let staging = tempfile::tempdir_in(&root)?;
            self.fill(staging.path(), library)?;
            // A parallel test may get there first.
            if let Err(error) = fs::rename(staging.path(), &directory)
                && !directory.exists()
            {
                return Err(error);
            }
        }
        Ok(directory)
    }

    fn fill(&self, directory: &Path, library: &Path) -> io::Result<()> {
        if self.missing_symbols.is_empty() {
            symlink(library, directory.join(DRIVER))?;
        } else {
            let mut image = fs::read(library)?;
            for name in &self.missing_symbols {
                rename_symbol(&mut image, name);
            }
            fs::write(directory.join(DRIVER), image)?;
        }
        for (name, absent) in [
            ("libcuda.so", self.versioned_name_only),
            ("libnvidia-ml.so", self.without_nvml),
            ("libnvidia-ml.so.1", self.without_nvml),
        ] {
            if absent {
                // An empty file fails to load and also hides a real library on this machine.
                fs::write(directory.join(name), [])?;
            } else {
                symlink(DRIVER, directory.join(name))?;
            }
        }
        Ok(())
    }
}

/// Alters the first whole occurrence of `name`, which is in `.dynstr`, the first string table.
fn rename_symbol(image: &mut [u8], name: &str) {
    let entry = format!("\0{name}\0");
    let start = image
        .windows(entry.len())
        .position(|window| window == entry.as_bytes());
    image[start.unwrap_or_else(|| panic!("the simulator does not export {name}")) + 1] = b'?';
}

/// Cargo leaves a dependency's cdylib in `deps`, which is beside or above every executable.
fn built_library() -> PathBuf {
    let executable = std::env::current_exe().expect("the test's executable");
    let directories = executable.ancestors().skip(1).take(2);
    directories
        .map(|directory| directory.join("deps").join(LIBRARY))
        .find(|path| path.exists())
        .unwrap_or_else(|| {
            panic!(
                "no {LIBRARY} near {}: build gpumemprof-sim",
                executable.display()
            )
        })
}
