// Package accountdb owns the tables of projects, users, tokens, keypairs, quotas and the audit log.
// Not for import by other programs.
package accountdb

import "time"

// Project owns servers and images.
type Project struct {
	ID          string
	Name        string
	Description string
	Enabled     bool
}

// User is somebody who can log in.
type User struct {
	ID               string
	Name             string
	PasswordHash     string
	DefaultProjectID string
	Email            string
	Description      string
	Enabled          bool
}

// RoleGrant gives a user a role in a project.
type RoleGrant struct {
	UserID    string `gorm:"primaryKey"`
	ProjectID string `gorm:"primaryKey"`
	Role      string `gorm:"primaryKey"`
}

// Token is a login. Only its SHA-256 is kept, so a copy of the database logs nobody in.
type Token struct {
	Digest    string `gorm:"primaryKey"`
	UserID    string
	ProjectID string
	IssuedAt  time.Time
	ExpiresAt time.Time
	// CredentialID names the application credential that it came from, if any.
	CredentialID string
}

// ApplicationCredential lets a program act for a user in one project, with some of the user's roles.
type ApplicationCredential struct {
	ID          string
	UserID      string
	ProjectID   string
	Name        string
	Description string
	SecretHash  string
	Roles       []string `gorm:"serializer:json"`
	// Unrestricted lets its tokens make and delete credentials.
	Unrestricted bool
	ExpiresAt    *time.Time
}

// LoginFailure counts the wrong passwords for one user from one address, by a digest of the two.
type LoginFailure struct {
	Digest   string `gorm:"primaryKey"`
	Failures int64
	FailedAt time.Time
}
