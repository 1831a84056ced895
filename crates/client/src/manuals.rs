//! Man pages and shell completions, generated from a program's options.

use std::fs::{File, create_dir_all};
use std::path::Path;

use anyhow::Result;
use clap_complete::Shell;

/// Writes them into `share`, laid out as under `/usr/share`.
pub fn write_manuals(mut command: clap::Command, share: &Path) -> Result<()> {
    let name = command.get_name().to_owned();
    create_dir_all(share.join("man/man1"))?;
    clap_mangen::generate_to(command.clone(), share.join("man/man1"))?;
    for (shell, folder, file) in [
        (Shell::Bash, "bash-completion/completions", name.clone()),
        (Shell::Zsh, "zsh/vendor-completions", format!("_{name}")),
        (Shell::Fish, "fish/vendor_completions.d", format!("{name}.fish")),
    ] {
        create_dir_all(share.join(folder))?;
        clap_complete::generate(shell, &mut command, &name, &mut File::create(share.join(folder).join(file))?);
    }
    Ok(())
}
