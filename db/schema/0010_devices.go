package schema

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
	"github.com/ferry/ferry/internal/cloud/vm"
	"github.com/ferry/ferry/internal/domainxml"
)

// splitHardware gives each server that exists its rows of disks and ports. MySQL commits each statement by itself
// here, so a server's rows are written before its hardware loses the devices, and a row that exists is left alone.
func splitHardware(ctx context.Context, tx *sql.Tx) error {
	for after := int64(0); ; {
		var id, projectID string
		var flavorJSON, imageJSON, hardwareJSON []byte
		err := tx.QueryRowContext(ctx, `SELECT ordinal, id, project_id, flavor, image, hardware
			FROM servers JOIN server_hardware ON server_id = id
			WHERE ordinal > ? AND vm_state <> 'deleted' ORDER BY ordinal LIMIT 1`, after).
			Scan(&after, &id, &projectID, &flavorJSON, &imageJSON, &hardwareJSON)
		if err != nil {
			return ignoreNoRows(err)
		}
		var flavor cloud.Flavor
		var image cloud.Image
		var hardware vm.Hardware
		err = errors.Join(
			json.Unmarshal(flavorJSON, &flavor), json.Unmarshal(imageJSON, &image), json.Unmarshal(hardwareJSON, &hardware))
		machine := vm.NewMachine("", flavor, image.Base, hardware)
		if hardware.Adopted == nil {
			machine.Seed = &vm.Seed{} // Every server that Ferry built has a config drive.
		}
		if err == nil {
			err = storeDevices(ctx, tx, id, projectID, machine)
		}
		if err != nil {
			return fmt.Errorf("the hardware of server %s: %w", id, err)
		}
	}
}

func storeDevices(ctx context.Context, tx *sql.Tx, serverID, projectID string, machine vm.Machine) error {
	hardware, err := domainxml.Split(machine)
	insert := func(table, id, columns string, values ...any) {
		var present int
		if err == nil {
			err = tx.QueryRowContext(ctx, "SELECT COUNT(*) FROM "+table+" WHERE id = ?", id).Scan(&present)
		}
		if err == nil && present == 0 {
			statement := fmt.Sprintf("INSERT INTO %s (id, project_id, server_id, %s) VALUES (?, ?, ?%s)",
				table, columns, strings.Repeat(", ?", len(values)))
			_, err = tx.ExecContext(ctx, statement, append([]any{id, projectID, serverID}, values...)...)
		}
	}
	for i, disk := range hardware.Disks {
		insert("disks", vm.DiskID(serverID, disk.Name), "position, name, bytes, bus, target, slot",
			i, disk.Name, disk.Bytes, disk.Device.Bus, disk.Device.Target, disk.Device.Slot)
	}
	for i, nic := range hardware.NICs {
		settings, _ := json.Marshal(serverdb.SettingsOf(nic)) // Addresses and strings always encode.
		insert("ports", cloud.PortID(serverID, nic.MAC), "position, network_id, mac, settings, bus, slot",
			i, nic.NetworkID, nic.MAC, string(settings), nic.Device.Bus, nic.Device.Slot)
	}
	hardware.Disks, hardware.NICs = nil, nil
	platform, marshalErr := json.Marshal(hardware)
	if err := cmp.Or(err, marshalErr); err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, "UPDATE server_hardware SET hardware = ? WHERE server_id = ?",
		string(platform), serverID)
	return err
}
