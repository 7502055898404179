package compute

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/durable"
	"github.com/ferry/ferry/internal/fault"
	"github.com/ferry/ferry/internal/wire"
	"github.com/ferry/ferry/virt"
	"github.com/ferry/ferry/virt/bases"
	"github.com/ferry/ferry/virt/layers"
)

func (a *agent) surveyDomains(ctx context.Context, _ wire.None) ([]vm.Domain, error) {
	found, err := a.Hypervisor.ListForeign(ctx)
	domains := make([]vm.Domain, len(found))
	for i, f := range found {
		domains[i] = f.Domain
	}
	return domains, err
}

// adopt journals the copy before it marks the domain, and counts the files as Ferry's only once it has the hardware.
func (j *job) adopt(ctx context.Context, args wire.NewCopy) (vm.Machine, error) {
	c, known := j.findCopy(args.Copy)
	if !known {
		var err error
		if c, err = j.describeAdopted(ctx, args); err != nil {
			return c.Machine, err
		}
		if c, err = j.addCopy(c); err != nil {
			return c.Machine, err
		}
	}
	if err := os.MkdirAll(j.dir(c).Path, 0o711); err != nil {
		return c.Machine, err
	}
	hardware, err := j.Hypervisor.Mark(ctx, j.id, c.ID, c.Machine, c.Adopted)
	if err == nil {
		err = j.updateCopy(&c, func(c *diskCopy) { c.Machine.Hardware = hardware })
	}
	return c.Machine, err
}

func (j *job) describeAdopted(ctx context.Context, args wire.NewCopy) (diskCopy, error) {
	c := diskCopy{ID: args.Copy, Dir: j.dirName(args.Copy), Machine: args.Machine, Tops: map[string]string{}, MayHaveRun: true}
	found, err := j.Hypervisor.ListForeign(ctx)
	at := slices.IndexFunc(found, func(f virt.Foreign) bool { return f.ID == j.id })
	switch {
	case err != nil:
		return c, err
	case at < 0 || !maps.Equal(found[at].Domain.Disks, args.Machine.Hardware.Adopted):
		return c, fault.New(fault.Conflict, "the domain has changed or gone since it was looked at")
	case found[at].Refusal != "":
		return c, fault.Hide(fault.Conflict, "the domain cannot be adopted", errors.New(found[at].Refusal))
	}
	c.Adopted = found[at].AdoptedFiles
	for disk := range c.Adopted.Disks {
		c.Tops[disk] = layers.Name(disk, 0)
	}
	if c.Adopted.Base.Path != "" {
		c.Machine.Base, err = bases.Identify(ctx, c.Adopted.Base, "")
	}
	return c, err
}

func (j *job) disown(ctx context.Context, ref wire.CopyRef) error {
	c, known := j.findCopy(ref.Copy)
	if !known {
		return nil
	}
	if err := j.Hypervisor.Unmark(ctx, j.id, c.Adopted); err != nil {
		return err
	}
	return j.forget(c, func() error { return os.RemoveAll(j.dir(c).Path) })
}

// removeAdopted deletes the files that an adopted guest wrote to. The layers under them, its kernel
// and its media are left, since others may use them.
func removeAdopted(c diskCopy, disksToo bool) (err error) {
	if c.Machine.Hardware.Definition == "" {
		return nil
	}
	paths := []string{c.Adopted.AuxFiles[layers.Swap], c.Adopted.AuxFiles[layers.NVRAM]}
	for _, files := range c.Adopted.Disks {
		if disksToo {
			paths = append(paths, files[len(files)-1].Path)
		}
	}
	for _, path := range paths {
		if path != "" {
			err = errors.Join(err, durable.Remove(path))
		}
	}
	return err
}
