package serverdb

// Address is an allocated IP address and MAC. Its row keeps either from being allocated twice.
type Address struct {
	NetworkID string `gorm:"primaryKey"`
	// Number is the IP address as 32 hexadecimal digits, which sort as the addresses do.
	Number   string `gorm:"primaryKey"`
	MAC      string `gorm:"column:mac"`
	ServerID string
}
