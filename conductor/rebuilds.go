package conductor

func (s *services) addRebuilds() {}
