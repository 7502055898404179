package schema

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"

	"github.com/ferry/ferry/db/serverdb"
	"github.com/ferry/ferry/internal/cloud"
)

// moveProperties is the part of migration 9 that SQL cannot do. It holds one server's properties at a time, since they had no limit in all.
func moveProperties(ctx context.Context, tx *sql.Tx) error {
	for after := int64(0); ; {
		var encoded []byte
		err := tx.QueryRowContext(ctx,
			`SELECT ordinal, image FROM servers WHERE ordinal > ? AND image LIKE '%"properties":%' ORDER BY ordinal LIMIT 1`,
			after).
			Scan(&after, &encoded)
		if err != nil {
			return ignoreNoRows(err)
		}
		var image cloud.Image
		if err := json.Unmarshal(encoded, &image); err != nil {
			return err
		}
		if image.PropertySet == "" {
			if err := movePropertiesOf(ctx, tx, after, image); err != nil {
				return err
			}
		}
	}
}

func movePropertiesOf(ctx context.Context, tx *sql.Tx, ordinal int64, image cloud.Image) error {
	image, set := serverdb.DetachProperties(image)
	properties, _ := json.Marshal(set.Properties)
	kept, _ := json.Marshal(image)
	var stored int
	err := tx.QueryRowContext(ctx, "SELECT COUNT(*) FROM property_sets WHERE digest = ?", set.Digest).Scan(&stored)
	if err == nil && stored == 0 {
		_, err = tx.ExecContext(ctx, "INSERT INTO property_sets (digest, properties, used_at) VALUES (?, ?, ?)",
			set.Digest, string(properties), set.UsedAt)
	}
	if err == nil {
		_, err = tx.ExecContext(ctx, "UPDATE servers SET image = ? WHERE ordinal = ?", string(kept), ordinal)
	}
	return err
}

func ignoreNoRows(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	return err
}
