//! Git's config, index and `.git` file, as a sandbox may leave them.
#![no_main]

use stockade_git::config::Config;
use stockade_git::folders::{GITDIR, named_path};
use stockade_git::index::Reader;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let config = Config::parse(bytes);
    assert!(config.understood <= bytes.len());
    // A setting that is put back must not bring another along.
    for (setting, _) in config.settings {
        assert!(Config::parse(&setting.render()).settings.len() <= 1);
    }
    let named = named_path(bytes, GITDIR).map(|path| path.as_os_str().as_encoded_bytes());
    assert!(named.is_none_or(|path| !path.contains(&0)));
    for id_length in [20, 32] {
        if let Some(mut index) = Reader::new(bytes, id_length) {
            while index.next_entry().is_some() {}
        }
    }
});
