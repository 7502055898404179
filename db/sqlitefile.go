package db

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// prepareSQLiteFile makes the file if it is missing, since SQLite would make it, and so its journals, readable by all.
// It also names a file that cannot be written, of which SQLite says only "unable to open".
func prepareSQLiteFile(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err == nil {
		return errors.Join(giveToOwnerOfDirectory(file), file.Close())
	}
	if errors.Is(err, os.ErrExist) {
		err = unix.Access(path, unix.R_OK|unix.W_OK)
	}
	if errors.Is(err, unix.EROFS) || errors.Is(err, os.ErrPermission) {
		err = fmt.Errorf(
			"%w (the role's account must own it and its directory; under Ferry's systemd units, use /var/lib/ferry/db or ReadWritePaths=)",
			err,
		)
	}
	if err != nil {
		return fmt.Errorf("cannot write the database %s: %w", path, err)
	}
	return nil
}

// giveToOwnerOfDirectory lets the roles' account use a database that root has made with `ferry db migrate`.
func giveToOwnerOfDirectory(file *os.File) error {
	var dir unix.Stat_t
	err := unix.Stat(filepath.Dir(file.Name()), &dir)
	if err != nil || os.Geteuid() != 0 || dir.Uid == 0 {
		return err
	}
	return file.Chown(int(dir.Uid), int(dir.Gid))
}
