package db

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// prepareSQLiteFile creates the file if it is missing, because SQLite would make it and its journals readable
// by everyone. It also explains why a file cannot be written, where SQLite would say only "unable to open".
func prepareSQLiteFile(path string) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err == nil {
		return errors.Join(chownToDirectoryOwner(file), file.Close())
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

// chownToDirectoryOwner gives a file that root created to the owner of its directory. The roles' account can
// then use a database that root made with `ferry db migrate`.
func chownToDirectoryOwner(file *os.File) error {
	var dir unix.Stat_t
	err := unix.Stat(filepath.Dir(file.Name()), &dir)
	if err != nil || os.Geteuid() != 0 || dir.Uid == 0 {
		return err
	}
	return file.Chown(int(dir.Uid), int(dir.Gid))
}
