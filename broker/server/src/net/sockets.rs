//! The Unix sockets in the home, which are bound again if their files disappear.
//!
//! A socket never exists under its real name with wider permissions than the configuration gives
//! it.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::{
        fs::{PermissionsExt, chown},
        net,
    },
    path::{Path, PathBuf},
    pin::Pin,
    task::{Context, Poll},
};

use futures::Stream;
use hookwire_config::Endpoint;
use hookwire_home::{FileId, Home};
use tokio::{
    net::{UnixListener, UnixStream},
    sync::mpsc,
};

/// The bits of a mode that give the group or others any access.
const NOT_ONLY_OWNER: u32 = 0o077;
/// The bits of a folder's mode that let the group or others pass through it.
const OTHERS_MAY_ENTER: u32 = 0o011;

/// Accepts the connections of one socket, whichever file it has by now.
pub(crate) struct SocketListener {
    listener: UnixListener,
    replacements: mpsc::Receiver<net::UnixListener>,
}

impl From<UnixListener> for SocketListener {
    /// Makes a listener that is never replaced.
    fn from(listener: UnixListener) -> Self {
        Self {
            listener,
            replacements: mpsc::channel(1).1,
        }
    }
}

impl Stream for SocketListener {
    type Item = io::Result<UnixStream>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while let Poll::Ready(Some(replacement)) = self.replacements.poll_recv(context) {
            self.listener = UnixListener::from_std(replacement)?;
        }
        let accepted = self.listener.poll_accept(context);
        accepted.map(|accepted| Some(accepted.map(|(connection, _)| connection)))
    }
}

/// The file of one socket.
pub(super) struct SocketFile {
    home: Home,
    pub(super) path: PathBuf,
    group: Option<u32>,
    mode: u32,
    /// The file that leads to the listener.
    identity: Option<FileId>,
    /// An inherited socket's file is the service manager's, and outlasts the broker.
    is_inherited: bool,
    replacements: mpsc::Sender<net::UnixListener>,
}

impl SocketFile {
    /// Listens at `path`, in place of any socket that a dead broker has left there, unless the
    /// socket is `inherited`.
    pub(super) fn listen(
        home: &Home,
        path: PathBuf,
        endpoint: &Endpoint,
        inherited: Option<UnixListener>,
    ) -> io::Result<(Self, SocketListener)> {
        let (sender, replacements) = mpsc::channel(1);
        let mut file = Self {
            home: home.clone(),
            identity: FileId::at(&path),
            path,
            group: endpoint.group,
            mode: endpoint.mode,
            is_inherited: true,
            replacements: sender,
        };
        let listener = match inherited {
            Some(listener) => listener,
            None => UnixListener::from_std(file.bind()?)?,
        };
        let listener = SocketListener {
            listener,
            replacements,
        };
        Ok((file, listener))
    }

    /// Binds the socket again if its file has been deleted or replaced.
    pub(super) fn repair(&mut self) -> io::Result<()> {
        let replacements = self.replacements.clone();
        // There is no room if the service has ended, or has yet to take the last replacement.
        if !self.is_in_place()
            && let Ok(room) = replacements.try_reserve()
        {
            room.send(self.bind()?);
            tracing::warn!("{} was gone, and has been made again", self.path.display());
        }
        Ok(())
    }

    /// Removes the file, if it is the broker's own.
    pub(super) fn remove(&self) -> io::Result<()> {
        if self.is_inherited || !self.is_in_place() {
            return Ok(());
        }
        remove_if_present(&self.path)
    }

    fn is_in_place(&self) -> bool {
        self.identity.is_some() && FileId::at(&self.path) == self.identity
    }

    fn bind(&mut self) -> io::Result<net::UnixListener> {
        // The socket gets its real name only once it has its group and its mode.
        let temporary = self.path.with_extension("new");
        remove_if_present(&temporary)?;
        let listener = net::UnixListener::bind(&temporary)?;
        listener.set_nonblocking(true)?;
        chown(&temporary, None, self.group)?;
        fs::set_permissions(&temporary, Permissions::from_mode(self.mode))?;
        if self.mode & NOT_ONLY_OWNER != 0 {
            let_others_reach_sockets(&self.home)?;
        }
        fs::rename(&temporary, &self.path)?;
        self.identity = FileId::at(&self.path);
        self.is_inherited = false;
        Ok(listener)
    }
}

/// Lets other users pass through `run/`. The home holds secrets, so its owner must open that.
fn let_others_reach_sockets(home: &Home) -> io::Result<()> {
    if !others_may_enter(home.path())? {
        tracing::warn!(
            "no other user can reach the sockets until you run `chmod o+x {}`",
            home.path().display()
        );
    }
    // A folder that is open already is left alone, as it may be a volume of another user.
    let run_dir = home.run_dir();
    if !others_may_enter(&run_dir)? {
        fs::set_permissions(run_dir, Permissions::from_mode(0o711))?;
    }
    Ok(())
}

fn others_may_enter(folder: &Path) -> io::Result<bool> {
    Ok(folder.metadata()?.permissions().mode() & OTHERS_MAY_ENTER != 0)
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
