//! The lab's broker.

use std::fs::{self, File};
use std::path::PathBuf;

use nix::sys::signal::Signal;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};

use crate::{Lab, User, eventually, isolation};

/// The socket of a broker for all labs, which `xtask/guest/with-broker` starts.
const SHARED: &str = "STOCKADE_TEST_BROKER";

impl Lab {
    /// What `STOCKADE_BROKER` is set to, whether or not a broker listens there.
    pub fn broker_socket(&self) -> PathBuf {
        "/run/stockade/broker.sock".into()
    }

    pub(crate) fn share_broker(&mut self) {
        match std::env::var_os(SHARED) {
            Some(socket) => {
                fs::create_dir("/run/stockade").expect("make the socket's folder");
                File::create(self.broker_socket()).expect("make a mount point");
                isolation::bind(socket.as_ref(), &self.broker_socket());
            }
            None => self.start_broker(),
        }
        self.may_share_broker = true;
    }

    #[track_caller]
    fn assert_own_broker(&self) {
        assert!(!self.may_share_broker, "use `Lab::with_own_broker`");
    }

    /// Starts the broker, after stopping the one before.
    pub fn start_broker(&self) {
        self.start_broker_with(&[]);
    }

    /// The same with further arguments, such as `--audit FILE`.
    pub fn start_broker_with(&self, args: &[&str]) {
        self.stop_broker();
        let path = self.broker_socket();
        fs::create_dir_all("/run/stockade").expect("make the socket's folder");
        // It has a session of its own, as when installed. The death signal ends it even when the
        // test runner is killed.
        let mut broker = self
            .command("setsid")
            .args([
                "setpriv",
                "--pdeathsig",
                "TERM",
                "stockade-broker",
                "--socket",
            ])
            .arg(&path)
            .args(args)
            .user(User::Root)
            .spawn_ungrouped();
        eventually("the broker to listen", || {
            assert!(broker.is_running(), "the broker ended: {}", broker.stderr());
            self.broker_listens()
        });
        *self.broker.lock().unwrap() = Some(broker);
    }

    /// Whether anything accepts connections on the broker's socket.
    pub fn broker_listens(&self) -> bool {
        use std::os::fd::AsRawFd;
        let flags = SockFlag::SOCK_CLOEXEC;
        let probe = socket(AddressFamily::Unix, SockType::SeqPacket, flags, None).unwrap();
        let address = UnixAddr::new(&self.broker_socket()).unwrap();
        connect(probe.as_raw_fd(), &address).is_ok()
    }

    pub fn broker_pid(&self) -> u32 {
        self.assert_own_broker();
        let broker = self.broker.lock().unwrap();
        broker.as_ref().expect("no broker was started").pid()
    }

    /// Ends the broker with SIGTERM and waits for it.
    pub fn stop_broker(&self) {
        self.assert_own_broker();
        self.end_broker(Signal::SIGTERM);
    }

    /// Ends the broker with SIGKILL. Start another afterwards, which sweeps up.
    pub fn kill_broker(&self) {
        self.assert_own_broker();
        self.end_broker(Signal::SIGKILL);
    }

    pub(crate) fn end_broker(&self, signal: Signal) {
        let slot = self.broker.lock();
        let Some(mut broker) = slot.unwrap_or_else(|held| held.into_inner()).take() else {
            return;
        };
        broker.end(signal);
        if std::thread::panicking() && !broker.stderr().is_empty() {
            eprintln!("the broker said:\n{}", broker.stderr());
        }
    }
}
